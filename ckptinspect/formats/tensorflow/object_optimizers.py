"""The optimizers in an object graph. Each generation of them records its slots in another way."""

import re

from ckptinspect.classify import optimizers, positional
from ckptinspect.classify.ledger import Ledger
from ckptinspect.classify.slot_lists import AVERAGE
from ckptinspect.classify.slot_owners import Layer, owners_for
from ckptinspect.classify.slot_paths import attach_by_names
from ckptinspect.formats.tensorflow.object_paths import group_into_layers
from ckptinspect.formats.tensorflow.object_tree import Objects
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role
from ckptinspect.model.style import Style

# The attributes of a Keras optimizer, since Keras 2.11.
_ALL_VARIABLES = "_variables"
_WEIGHT_LIST = "_trainable_variables"
_AVERAGE_LIST = "_model_variables_moving_average"
_AMSGRAD_LIST = "_velocity_hats"

_PARAMETER_LIST = re.compile(r"_?(?:param(?:eter)?s|weights|var_list|vars|trainable_variables)")
# A network that follows the trained one, and is built with the same names and shapes.
_FOLLOWER = re.compile(r"(?i)(?:^|[/_])(?:target|ema|teacher|shadow|averaged?|avg|clone|old)(?:[/_]|$)")


def read_optimizers(ledger: Ledger, objects: Objects) -> None:
    # A wrapper lists its inner optimizer's variables too, so it is read last.
    in_order = sorted(objects.optimizers, key=lambda number: "inner_optimizer" in objects.children[number])
    found = [_Optimizer(ledger, objects, number) for number in in_order]
    for optimizer in found:
        optimizer.read()
    styles = [optimizer.style for optimizer in found if optimizer.style is not None]
    if styles:
        ledger.decide_style(styles[-1])


class _Optimizer:
    """One optimizer object."""

    def __init__(self, ledger: Ledger, objects: Objects, number: int) -> None:
        self.ledger = ledger
        self.objects = objects
        self.number = number
        self.attributes = objects.children[number]
        self.own_keys = list(objects.variables_of(number).values())
        if "loss_scale" in self.attributes:
            self.own_keys += objects.variables_of(self.attributes["loss_scale"]).values()
        # Its scalars are called after it: `Adam/iter`.
        scopes = [part for key in self.own_keys for part in objects.own_names[key].split("/")[:-1]]
        self.name = optimizers.first_named(scopes)
        # It stays None for a hand-written optimizer.
        self.style: Style | None = None

    def read(self) -> None:
        ledger = self.ledger
        recorded_slots = self._read_slot_records()
        if "loss_scale" in self.attributes:
            ledger.add_optimizer(optimizers.LOSS_SCALE)
        if _ALL_VARIABLES in self.attributes:
            is_keras3 = _WEIGHT_LIST in self.attributes or "_tracked" in self.attributes
            self.style = Style.KERAS3 if is_keras3 else Style.KERAS2
            guessed_name = self._read_keras_lists(self.style)
        elif not recorded_slots and self.objects.slot_lists(self.number):
            guessed_name = self._read_hand_written_lists()
        else:
            self.style = Style.KERAS2_LEGACY if "iter" in self.attributes else Style.TF1
            guessed_name = optimizers.identify(recorded_slots - {AVERAGE}, self.attributes)
        for key in self.own_keys:
            # A layer and an optimizer can share a variable. Its key shows where it was met first.
            if key not in self.objects.layer_keys or ledger.plain_name(key).startswith("opt"):
                ledger.decide(key, Role.OPTIMIZER if ledger.is_scalar(key) else Role.UNKNOWN, Evidence.OBJECT_GRAPH)
        ledger.add_optimizer(self.name or guessed_name)

    def _read_slot_records(self) -> set[str]:
        """Returns the names of the slots."""
        names = set()
        for record in self.objects.nodes[self.number].slot_variables:
            key = self.objects.keys.get(record.slot_variable_node_id)
            if key:
                owner = self.objects.keys.get(record.original_variable_node_id)
                role = optimizers.role_of_slot(record.slot_name)
                self.ledger.attach(key, owner, Evidence.SLOT_RECORD, record.slot_name, role)
                names.add(record.slot_name)
        return names

    def _read_hand_written_lists(self) -> str:
        """Returns the optimizer that its slots suggest."""
        ledger = self.ledger
        layers = [Layer([key]) for key in self._trained_weights()]
        lists = self.objects.slot_lists(self.number)
        for slot, keys in lists.items():
            owners = owners_for(ledger, [ledger.shape(key) for key in keys], layers)
            for key, owner in zip(keys, owners, strict=True):
                ledger.attach(key, owner, Evidence.ORDER, slot.strip("_"), Role.SLOT if owner else Role.UNKNOWN)
        return optimizers.identify(lists)

    def _trained_weights(self) -> list[str]:
        """Its own list of them if it has one, or else every weight that could be meant."""
        for name, child in self.attributes.items():
            if _PARAMETER_LIST.fullmatch(name) and self.objects.items_of(child):
                return self.objects.items_of(child)
        return [key for key in self.ledger.undecided(self.objects.model_keys) if not _FOLLOWER.search(key)]

    def _read_keras_lists(self, style: Style) -> str:
        """Keras keeps no slot records, but a list for each kind of slot. Returns the optimizer that they suggest."""
        ledger = self.ledger
        objects = self.objects
        weights = objects.items_of(self.attributes.get(_WEIGHT_LIST))
        for key in weights:
            ledger.decide(key, Role.TRAINABLE, Evidence.OBJECT_GRAPH)
        lists = {
            name: child
            for name, child in self.attributes.items()
            if name not in (_ALL_VARIABLES, _WEIGHT_LIST) and objects.items_of(child)
        }
        not_slots = objects.layer_keys.union(weights)
        slots = [key for child in lists.values() for key in objects.items_of(child) if key not in not_slots]
        self.name = self.name or optimizers.first_named(objects.own_names[key].partition("/")[0] for key in slots)
        state = positional.OptimizerList(objects.items_of(self.attributes[_ALL_VARIABLES]), style, self.name)
        if weights:
            self._attach_by_place(lists, set(slots))
            self._attach_unlisted(state, weights)
        elif slots:
            self._attach_without_weight_list(state, slots, lists)

        averages = set(objects.items_of(lists.get(_AVERAGE_LIST)))
        for key in slots:
            ledger.attach(key, None, Evidence.OBJECT_GRAPH, role=Role.AVERAGE if key in averages else Role.SLOT)
        positional.decide_unmatched(ledger, state.keys, Evidence.OBJECT_GRAPH)
        slot_names = {ledger.slot_names.get(key, "") for key in state.keys if ledger.role(key) is Role.SLOT}
        return optimizers.identify(slot_names, self.attributes, style)

    def _attach_by_place(self, lists: dict[str, int], slots: set[str]) -> None:
        """Each list of slots is in the order of the list of weights."""
        objects = self.objects
        weights = objects.variables_of(self.attributes[_WEIGHT_LIST])
        for list_name, number in lists.items():
            role = Role.AVERAGE if list_name == _AVERAGE_LIST else Role.SLOT
            for place, key in objects.variables_of(number).items():
                if key in slots and place in weights:
                    # Keras 3 calls a slot `dense_kernel_momentum`.
                    stem = objects.own_names[weights[place]].replace("/", "_") + "_"
                    slot = objects.own_names[key].partition(stem)[2] or list_name.strip("_")
                    self.ledger.attach(key, weights[place], Evidence.OBJECT_GRAPH, slot, role)

    def _attach_unlisted(self, state: positional.OptimizerList, weights: list[str]) -> None:
        """Some optimizers keep their slots in tuples or tables, which leave no list in the weights' order."""
        unlisted = [key for key in self.ledger.undecided(state.keys) if not self.ledger.is_scalar(key)]
        if unlisted and not self._attach_by_names(weights, unlisted):
            positional.match(self.ledger, state, [Layer([key]) for key in weights])

    def _attach_without_weight_list(
        self, state: positional.OptimizerList, slots: list[str], lists: dict[str, int]
    ) -> None:
        weights = self._likely_weights(set(state.keys))
        if self._attach_by_names(weights, slots):
            return
        options = set()
        if _AVERAGE_LIST in lists:
            options.add(AVERAGE)
        if _AMSGRAD_LIST in lists:
            options.add("amsgrad")
        positional.match(self.ledger, state._replace(options=options), group_into_layers(self.ledger, weights))

    def _likely_weights(self, own_keys: set[str]) -> list[str]:
        """The model's weights, without those of networks that this optimizer is unlikely to train."""
        path = self.own_keys[0].partition("/_")[0] if self.own_keys else ""
        weights = [key for key in self.objects.model_keys if key not in own_keys]
        leaders = [key for key in weights if not _FOLLOWER.search(key)]
        if any(map(self.ledger.shape, leaders)):
            weights = leaders
        meant = [key for key in weights if positional.meant_for(path, key)]
        return meant if any(map(self.ledger.shape, meant)) else weights

    def _attach_by_names(self, weights: list[str], slots: list[str]) -> bool:
        names = self.objects.own_names
        weight_names = {key: names[key] for key in weights}
        return attach_by_names(self.ledger, weight_names, {key: names[key] for key in slots}, Evidence.OBJECT_GRAPH)
