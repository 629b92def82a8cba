def read_state(source, ledger):
    pass
