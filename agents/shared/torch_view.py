"""A learner in PyTorch's terms: its networks as modules, and a method's terms in its loss.

PyTorch is imported only once a method asks for these, since the compiled DQN does without it.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from crlbench import Array, Spec, UsageError

from ..networks import Encoding, Network

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.distributions import Distribution

    from ..networks.anatomy import HiddenLayer
    from ..networks.binding import Binding

RECENT_STEPS = 10_000


class Batch:
    """The samples of one update. Each field becomes a tensor when it is first read."""

    def __init__(self, learner: "TorchView", columns: dict[str, Array]) -> None:
        self._learner, self._columns = learner, columns

    def __getattr__(self, name: str) -> "Tensor":
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._columns:
            raise AttributeError(f"This batch has {', '.join(self._columns)}, and no {name}.")
        tensor = self._learner.tensor(self._columns[name])
        if name.endswith("states"):
            tensor = self._learner.encode.inputs(tensor)
        setattr(self, name, tensor := tensor.float() if tensor.is_floating_point() else tensor)
        return tensor


class TorchView:
    """Where a method may name one of `networks`, the default is `network`."""

    online: Network

    def __init__(self, spec: Spec, encode: Encoding, output_size: int) -> None:
        self.spec, self.encode = spec, encode
        self.state_shape, self.output_size = encode.shape, output_size
        # A stream apart, so that a method which is switched off leaves the learner's draws alone.
        self.method_rng = np.random.default_rng([spec.seed, 1])
        self.builders: list[Callable[[nn.Module], nn.Module]] = []
        self.loss_hooks: dict[object, Callable[[Batch], Tensor | None]] = {}
        self.update_hooks: list[Callable[[], None]] = []
        self.graphs: list[Any] = []

    # What a learner supplies

    def trained(self) -> list[Network]:
        return [self.online]

    def initial(self, network: Network, rng: np.random.Generator) -> dict[str, Array]:
        """A draw of one of its own networks' weights."""
        raise NotImplementedError

    def draw_recent(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        """The columns of a batch, drawn from its last `RECENT_STEPS` steps or its last rollout."""
        raise NotImplementedError

    def distribution_of(self, outputs: "Tensor") -> "Distribution":
        """π, from the outputs of `network` or of a copy."""
        raise NotImplementedError

    def network_of(self, module: "nn.Module") -> Network:
        from ..networks.pytorch import TorchNetwork

        return TorchNetwork(module, self.encode.inputs, self.spec.device)

    # Looking

    @property
    def network(self) -> "nn.Module":
        """The Q-network, or the actor: [sample, *state_shape] → [sample, output_size]."""
        return self.online.modules()[0]

    @property
    def networks(self) -> list["nn.Module"]:
        """`network`, then SAC's two critics."""
        return [module for network in self.trained() for module in network.modules()]

    @property
    def in_head(self) -> list[bool]:
        """For each parameter of `network`, whether it belongs to an output layer."""
        parts = zip(self.online.parts, self.network.parameters(), strict=False)
        return [name in self.online.head for name, _ in parts]

    def recent_batch(self, count: int) -> Batch:
        return Batch(self, self.draw_recent(count, self.method_rng))

    def recent_states(self, count: int, network: "nn.Module | None" = None) -> "Tensor":
        """As the network takes them, so a critic's have their actions appended."""
        import torch

        batch = self.recent_batch(count)
        if self._find(network)[0] is self.online:
            return batch.states
        return torch.cat([batch.states, batch.actions], -1)

    def distribution(self, states: "Tensor") -> "Distribution":
        return self.distribution_of(self.network(states))

    def hidden_layers(self, network: "nn.Module | None" = None) -> list["HiddenLayer"]:
        from ..networks.anatomy import hidden_layers

        owner, binding = self._find(network)
        shape = self.state_shape if owner is self.online else binding.homes[0].shape[1:]
        return _found(hidden_layers(binding.module, self.tensor(np.zeros((2, *shape), np.float32))))

    def activations(self, states: "Tensor", network: "nn.Module | None" = None) -> list["Tensor"]:
        """Of each of `hidden_layers`, with the units on the last axis."""
        from ..networks.anatomy import activations

        return _found(activations(self._find(network)[1].module, states))

    def sample_gradients(
        self, quantity: Callable[..., "Tensor"], *columns: "Tensor"
    ) -> Iterator[tuple["Tensor", ...]]:
        """For each sample alone, ∂quantity/∂θ, as a tensor for each parameter of `network`."""
        import torch

        weights = list(self.network.parameters())
        for sample in zip(*(column.split(1) for column in columns), strict=True):
            with torch.enable_grad():
                total = quantity(*sample).sum()
            learning = [weight for weight in weights if weight.requires_grad]
            found = iter(torch.autograd.grad(total, learning, materialize_grads=True))
            yield tuple(next(found) if w.requires_grad else torch.zeros_like(w) for w in weights)

    # Changing weights

    def new_parameters(self, network: "nn.Module | None" = None) -> list["Tensor"]:
        """A fresh draw from the initialiser, as a tensor for each parameter."""
        weights = self.draw_weights(self._find(network)[0], self.method_rng)
        return self.parameters_of(weights, network)

    def parameters_of(self, weights: Array, network: "nn.Module | None" = None) -> list["Tensor"]:
        """From one flat array of weights, to a tensor for each parameter."""
        binding = self._find(network)[1]
        return binding.views(self.tensor(weights))[: len(list(binding.module.parameters()))]

    def redraw(self, layer: "HiddenLayer", units: Any) -> None:
        """Give these units new incoming weights, zero their biases and outgoing weights, and
        clear Adam's moments for all three. `units` is a mask, or a list of indices."""
        from ..networks.anatomy import redraw

        owner, binding = self._find(layer.network)
        owner.sync()
        moments = [binding.views(vector) for vector in (owner.mean, owner.square)]
        redraw(layer, units, self.new_parameters(layer.network), moments)

    # Ready-made terms of the loss

    def pull(
        self, owner: object, anchor: Sequence["Tensor"], stiffness: Any, network: Any = None
    ) -> None:
        """Add Σ stiffness·(θ − anchor)² to the loss, in place of this owner's last pull.

        `stiffness` is a number, or has a number or a tensor for each parameter.
        """
        held, binding = self._find(network)
        count = len(list(binding.module.parameters()))
        stiffness = stiffness if isinstance(stiffness, list | tuple) else [stiffness] * count
        if not len(anchor) == len(stiffness) == count:
            raise ValueError(f"pull() needs a value for each of the network's {count} parameters.")
        held.pull((owner, binding), binding.flatten(anchor), binding.flatten(stiffness))
        self.forget_graphs()

    # For the learners themselves

    def update_with_hooks(
        self, update: Callable[..., Any], batch: dict[str, Array], *arrays: Array
    ) -> None:
        """The gradient of the methods' losses joins the learner's own in the optimiser's step."""
        if self.loss_hooks:
            self._add_losses(Batch(self, batch))
        update(*arrays)
        if self.update_hooks:
            import torch

            with torch.no_grad():
                for hook in self.update_hooks:
                    hook()

    def _add_losses(self, batch: Batch) -> None:
        terms = [term for loss in self.loss_hooks.values() if (term := loss(batch)) is not None]
        for network in self.trained():
            network.sync()
            for binding in network.bindings:
                binding.clear_gradients()
        if terms:
            sum(terms[1:], terms[0]).backward()
        for network in self.trained():
            if network.gather_extra():
                self.forget_graphs()

    def rebuild(self, builder: Callable[["nn.Module"], "nn.Module"]) -> None:
        """Train what `builder` makes of the network. Later draws of weights call it again."""
        if self.online.pulls:
            raise UsageError(
                "build() replaces the network after __init__, so a pull made there would be lost. "
                "Make it in begin_task, or in a second method that you compose with this one."
            )
        if not self.builders:
            self.plain = self.online.copy()
        self.builders.append(builder)
        self.online = self.network_of(self._built(self.network, [builder], self.method_rng))
        self.online.modules()  # the method may have kept some of it

    def draw_weights(self, network: Network, rng: np.random.Generator) -> Array:
        if network is not self.online or not self.builders:
            return network.flatten(self.initial(network, rng))
        from ..networks.binding import arrays_of

        (plain,) = self.plain.copy(self.plain.flatten(self.initial(network, rng))).modules()
        built = self._built(plain, self.builders, rng)
        if {x for x in built.parameters() if x.requires_grad} & set(self.network.parameters()):
            raise UsageError(
                "The learner needs fresh weights, but build() gave layers that are being trained. "
                "Make them inside build(), and not in __init__."
            )
        return network.flatten(arrays_of(built))

    def _built(self, module: Any, builders: Sequence[Any], rng: np.random.Generator) -> Any:
        import torch

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(rng.integers(2**63)))
            for builder in builders:
                module = builder(module).to(self.spec.device).eval()
                with torch.no_grad():  # this also gives lazy layers their sizes
                    outputs = module(self.tensor(np.zeros((2, *self.state_shape), np.float32)))
                if (shape := getattr(outputs, "shape", None)) != (2, self.output_size):
                    raise UsageError(
                        f"The network from build() must give learner.output_size = "
                        f"{self.output_size} outputs a state. For 2 states it gave "
                        f"{type(outputs).__name__ if shape is None else tuple(shape)}."
                    )
        return module

    def tensor(self, array: Array) -> "Tensor":
        from ..networks.flat import as_tensor

        return as_tensor(array, self.spec.device)

    def graphed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function(*tensors)`, to be called with arrays. On a GPU it is one CUDA graph."""
        from ..networks.graphs import Graphed

        self.graphs.append(Graphed(function, self.spec.device, type(self)))
        return self.graphs[-1]

    def forget_graphs(self) -> None:
        """After a change to what an update does, or to the tensors that it uses."""
        for graph in self.graphs:
            graph.forget()

    def _find(self, module: "nn.Module | None") -> tuple[Network, "Binding"]:
        wanted = self.network if module is None else module
        for network in self.trained():
            for binding in network.bindings:
                if binding.module is wanted:
                    return network, binding
        raise ValueError("That network is not one of learner.networks.")


def _found(layers: list[Any]) -> list[Any]:
    if not layers:
        raise ValueError(
            "A hidden layer is found by its activation module. Use nn.ReLU, not F.relu."
        )
    return layers
