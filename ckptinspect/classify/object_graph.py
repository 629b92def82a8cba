"""Evidence from the object graph of a TF2 checkpoint or SavedModel."""

import re
from collections import Counter

from ckptinspect.classify import optimizers, positional
from ckptinspect.classify.keras_layers import group_into_layers
from ckptinspect.classify.ledger import Ledger
from ckptinspect.classify.object_keys import OPTIMIZER_SCALARS, is_positional
from ckptinspect.classify.slot_paths import SlotPaths, role_of_slot
from ckptinspect.formats.protos import Message
from ckptinspect.graphs.nodes import reach
from ckptinspect.model import Role

EVIDENCE = "object-graph"
_WEIGHT_LIST = "_trainable_variables"
_AVERAGE_LIST = "_model_variables_moving_average"
_OPTIMIZER_NAME = re.compile(r"(?i)(?:^|_)opt(?:im\w*)?(?:_|$)")
_SLOT_LIST = re.compile(r"_?(?:[mv]|m[sg]|mom|\w*momentum\w*|velocit\w+|accum\w*)")
_PARAMETER_LIST = re.compile(r"_?(?:param(?:eter)?s|weights|var_list|vars|trainable_variables)")
# A network that follows the trained one, and is built with the same names and shapes.
_FOLLOWER = re.compile(r"(?i)(?:^|[/_])(?:target|ema|teacher|shadow|averaged?|avg|clone|old)(?:[/_]|$)")
_METRIC_STATE = ({"total", "count"}, {"true_positives", "false_positives"}, {"true_positives", "false_negatives"})
_METRIC_LISTS = ("metrics", "_metrics", "layer_metrics")


def read(ledger: Ledger) -> None:
    if (message := ledger.source.object_graph) is not None and message.nodes:
        _Objects(ledger, message).read()


class _Objects:
    def __init__(self, ledger: Ledger, message: Message) -> None:
        self.ledger, self.nodes = ledger, list(message.nodes)
        count = len(self.nodes)
        self.children = [{c.local_name: c.node_id for c in n.children if 0 <= c.node_id < count} for n in self.nodes]
        edges = (edge for children in self.children for edge in children.items())
        self.called_optimizers = {child for name, child in edges if _OPTIMIZER_NAME.search(name)}
        self.keys: dict[int, str] = {}
        self.full_names: dict[str, str] = {}
        for number, node in enumerate(self.nodes):
            for attribute in node.attributes:
                if attribute.name == "VARIABLE_VALUE" and attribute.checkpoint_key in ledger.entries:
                    self.keys[number] = attribute.checkpoint_key
                    self.full_names[attribute.checkpoint_key] = attribute.full_name

    def read(self) -> None:
        self.ledger.slots_are_known = True
        found = [number for number in range(len(self.nodes)) if self._is_optimizer(number)]
        outside = reach([0], lambda n: () if n in found else self.children[n].values()) - set(found)
        # A list can hold anything, the optimizer's variables included; an attribute of a layer is a weight.
        self.of_layers = [
            self.keys[child]
            for parent in sorted(outside)
            for name, child in self.children[parent].items()
            if child in self.keys and not name.isdigit()
        ]
        self.outside = [self.keys[number] for number in sorted(outside) if number in self.keys]
        # A scalar beside a module's matrices is a weight too, whatever its name. The root holds anything.
        for parent in outside - {0}:
            if not self._has_only_scalars(parent):
                self.ledger.weights.update(self.keys[c] for c in self.children[parent].values() if c in self.keys)
        self._label()
        self._read_metrics(outside)
        for number in sorted(found, key=lambda n: "inner_optimizer" in self.children[n]):
            self._read_optimizer(number)
        self._read_trainable_records(outside)

    def _is_optimizer(self, number: int) -> bool:
        names = self.children[number].keys()
        return bool(
            self.nodes[number].slot_variables
            or ("_variables" in names and names & {"_iterations", "iterations"})
            or (number and any(marks <= names for marks in OPTIMIZER_SCALARS) and self._has_only_scalars(number))
            or (number in self.called_optimizers and self._slot_lists(number) and self._has_only_scalars(number))
        )

    def _has_only_scalars(self, number: int) -> bool:
        return not any(
            self.ledger.entries[self.keys[c]].shape for c in self.children[number].values() if c in self.keys
        )

    def _slot_lists(self, number: int) -> dict[str, list[str]]:
        """Sonnet's optimizers, and hand-written ones, keep a list for each kind of slot and no other record."""
        lists = {
            name: self._members(child) for name, child in self.children[number].items() if _SLOT_LIST.fullmatch(name)
        }
        return {name: keys for name, keys in lists.items() if keys}

    def _members(self, number: int | None) -> list[str]:
        """The variables in a list, in its order."""
        children = self.children[number] if number is not None else {}
        return [self.keys[child] for name, child in children.items() if child in self.keys and name.isdigit()]

    def _label(self) -> None:
        uses = Counter(self.full_names.values())
        for key, name in self.full_names.items():
            # Sonnet and Keras 3 repeat names across layers, and there the path says more.
            tells_more = uses[name] == 1 or "_variables/" in key or key.startswith("variables/")
            if tells_more and is_positional(key) and name and not re.fullmatch(r"[Vv]ariable(_\d+)?", name):
                self.ledger.labels[key] = name
        # Scopes are all in one vocabulary: if some come from the variables' own names, so do the others.
        for key in self.of_layers if self.ledger.labels else ():
            if uses[name := self.full_names[key]] == 1 and "/" in name:
                self.ledger.scopes[key] = name.rpartition("/")[0]

    def _read_metrics(self, outside: set[int]) -> None:
        lists = [child for n in outside for name, child in self.children[n].items() if name in _METRIC_LISTS]
        metrics = {metric for number in lists for metric in self.children[number].values()}
        metrics |= set(filter(self._looks_like_a_metric, outside))
        for number in metrics:
            for child in self.children[number].values():
                if child in self.keys:
                    self.ledger.decide(self.keys[child], Role.BOOKKEEPING, EVIDENCE)

    def _looks_like_a_metric(self, number: int) -> bool:
        """A layer that normalizes by a running mean has a total and a count too."""
        own = {name: self.keys[child] for name, child in self.children[number].items() if child in self.keys}
        if own.keys() == _METRIC_STATE[0]:
            return self._has_only_scalars(number) and not is_positional(own["total"])
        return any(marks <= own.keys() for marks in _METRIC_STATE[1:])

    def _read_optimizer(self, number: int) -> None:
        ledger, children = self.ledger, self.children[number]
        slots = set()
        for record in self.nodes[number].slot_variables:
            if key := self.keys.get(record.slot_variable_node_id):
                owner, slot = self.keys.get(record.original_variable_node_id), record.slot_name
                ledger.attach(key, owner, "slot-record", slot, role_of_slot(slot))
                slots.add(slot)
        own = [self.keys[child] for child in children.values() if child in self.keys]
        if "loss_scale" in children:
            ledger.add_optimizer(optimizers.LOSS_SCALE)
            own += [self.keys[child] for child in self.children[children["loss_scale"]].values() if child in self.keys]
        name = next(filter(None, (optimizers.named(p) for k in own for p in self.full_names[k].split("/")[:-1])), None)
        if "_variables" in children:
            ledger.style = "keras3" if _WEIGHT_LIST in children or "_tracked" in children else "keras2"
            name = self._read_lists(children, name, "".join(own[:1]).partition("/_")[0])
        elif not slots and (lists := self._slot_lists(number)):
            trained = [self._members(child) for name, child in children.items() if _PARAMETER_LIST.fullmatch(name)]
            guessed = [key for key in ledger.undecided(self.outside) if not _FOLLOWER.search(key)]
            weights = [[key] for key in next(filter(None, trained), guessed)]
            for slot, keys in lists.items():
                owners = positional.owners_for(ledger, [ledger.entries[key].shape for key in keys], weights)
                for key, owner in zip(keys, owners, strict=True):
                    ledger.attach(key, owner, "order", slot.strip("_"), Role.SLOT if owner else Role.UNKNOWN)
            name = name or optimizers.identify(lists)
        else:
            ledger.style = "keras2-legacy" if "iter" in children else "tf1"
            name = name or optimizers.identify(slots - {"average"}, children)
        for key in own:
            if key not in self.of_layers or self.ledger.word(key).startswith("opt"):
                ledger.decide(key, Role.UNKNOWN if ledger.entries[key].shape else Role.OPTIMIZER, EVIDENCE)
        ledger.add_optimizer(name)

    def _read_lists(self, children: dict[str, int], name: str | None, path: str) -> str:
        """Optimizers since Keras 2.11 keep no slot records, but a list for each kind of slot."""
        ledger = self.ledger
        weights = self._members(children.get(_WEIGHT_LIST))
        for key in weights:
            ledger.decide(key, Role.TRAINABLE, EVIDENCE)
        lists = {n: c for n, c in children.items() if n not in ("_variables", _WEIGHT_LIST) and self._members(c)}
        state, layer_weights = self._members(children["_variables"]), set(self.of_layers)
        listed = [k for c in lists.values() for k in self._members(c) if k not in layer_weights and k not in weights]
        name = name or next(filter(None, (optimizers.named(self.full_names[k].split("/")[0]) for k in listed)), None)
        if weights:
            self._attach_by_place(lists, children[_WEIGHT_LIST], set(listed))
            # Some optimizers keep their slots in tuples or tables, which leave no list in the weights' order.
            unplaced = {key: self.full_names[key] for key in ledger.undecided(state) if ledger.entries[key].shape}
            if (
                not SlotPaths(ledger, {key: self.full_names[key] for key in weights}).attach_all(unplaced, EVIDENCE)
                and unplaced
            ):
                positional.match(ledger, state, [[key] for key in weights], name, None, "order")
        elif listed:
            named = {key: self.full_names[key] for key in self.outside if key not in state}
            for chosen in (
                {k for k in named if not _FOLLOWER.search(k)},
                {k for k in named if positional.meant_for(path, k)},
            ):
                if any(ledger.entries[key].shape for key in chosen & named.keys()):
                    named = {key: word for key, word in named.items() if key in chosen}
            if not SlotPaths(ledger, named).attach_all({key: self.full_names[key] for key in listed}, EVIDENCE):
                options = {positional.AVERAGE} if _AVERAGE_LIST in lists else set()
                options |= {"amsgrad"} if "_velocity_hats" in lists else set()
                positional.match(ledger, state, group_into_layers(ledger, list(named)), name, options, "order")
        averages = set(self._members(lists.get(_AVERAGE_LIST)))
        for key in listed:
            ledger.attach(key, None, EVIDENCE, role=Role.AVERAGE if key in averages else Role.SLOT)
        positional.settle(ledger, state, False, EVIDENCE)
        slots = {ledger.slot_names.get(key, "") for key in state if ledger.verdicts[key][0] is Role.SLOT}
        return name or optimizers.identify(slots, children, ledger.style)

    def _attach_by_place(self, lists: dict[str, int], weight_list: int, own: set[str]) -> None:
        for list_name, number in lists.items():
            for place, child in self.children[number].items():
                key, owner = self.keys.get(child), self.keys.get(self.children[weight_list].get(place, -1))
                if key in own and owner:
                    stem = self.full_names[owner].replace("/", "_") + "_"
                    slot = self.full_names[key].partition(stem)[2] or list_name.strip("_")
                    role = Role.AVERAGE if list_name == _AVERAGE_LIST else Role.SLOT
                    self.ledger.attach(key, owner, EVIDENCE, slot, role)

    def _read_trainable_records(self, outside: set[int]) -> None:
        """A frozen layer's variables still say `trainable`, so the model's own list outranks their flags."""
        ledger, root = self.ledger, self.children[0]
        if "trainable_variables" in root and (everything := self._members(root.get("variables"))):
            trainable = ledger.recorded_sets["trainable"] = set(self._members(root["trainable_variables"]))
            for key in everything:
                if key in trainable and ledger.can_train(key):
                    ledger.decide(key, Role.TRAINABLE, EVIDENCE)
                ledger.fallbacks[key] = Role.STATE, EVIDENCE
        graph = ledger.source.graph if ledger.source.format == "saved-model" else None
        for number, saved in enumerate(graph.meta.object_graph_def.nodes if graph else ()):
            if number in self.keys and saved.HasField("variable"):
                if saved.variable.device:
                    ledger.devices[self.keys[number]] = saved.variable.device
                if not saved.variable.trainable:
                    ledger.fallbacks[self.keys[number]] = Role.STATE, EVIDENCE
