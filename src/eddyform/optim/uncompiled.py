"""The base of our own optimizers."""

from inspect import unwrap

from torch.optim import Optimizer


class UncompiledOptimizer(Optimizer):
    """An optimizer that does not import torch's compiler, which takes as long as importing the rest of torch.

    torch wraps these methods to hide them from the compiler, and imports it to do so. A run compiles only its model.
    """

    add_param_group = unwrap(Optimizer.add_param_group)
    state_dict = unwrap(Optimizer.state_dict)
    load_state_dict = unwrap(Optimizer.load_state_dict)
    zero_grad = unwrap(Optimizer.zero_grad)
