"""Keeping --help the same in every Typer. Newer ones label a switch <bool>, and double brackets."""

from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption


class PlainCommand(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _hide_switch_types(super().get_params(ctx))

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (each for each in self.params if isinstance(each, TyperArgument))
        return ["[OPTIONS]", *(str(argument.metavar) for argument in arguments)]


class PlainGroup(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _hide_switch_types(super().get_params(ctx))


def _hide_switch_types(parameters: list[Any]) -> list[Any]:
    for parameter in parameters:
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
    return parameters
