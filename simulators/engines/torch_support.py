"""Two decorators that keep torch from silently wrong answers."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

import torch

from mesoq.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])


def constant(build: Function) -> Function:
    """Build tensors once for each set of arguments, and keep them.

    Those made while torch traces a model hold no numbers, and are not kept.
    """
    kept = cache(torch.inference_mode(False)(build))
    return cast(Function, lambda *key: (build if torch.compiler.is_compiling() else kept)(*key))


def first_order(backward: Function) -> Function:
    """Under torch's own once_differentiable, autograd.grad leaves the missing terms out."""

    @wraps(backward)
    def checked(*arguments: Any) -> Any:
        if torch.is_grad_enabled():
            raise InputError("the QFWP has no second derivatives; leave out create_graph=True")
        return backward(*arguments)

    return cast(Function, checked)
