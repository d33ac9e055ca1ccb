"""The flags of the commands that take a trained model."""

from eddyform.config.flags import FlagParser


def add_weight_flags(parser: FlagParser) -> None:
    add = parser.add_argument_group("which weights of a run").add_argument
    add("--checkpoint", metavar="TAG", help="last (the default), best, latest, E5, U100 or any tag")
    add("--ema", nargs="?", const=True, default=False, type=float, metavar="FACTOR", help="the moving average")


def add_trust_flag(parser: FlagParser) -> None:
    parser.add_argument("--trust_code", action="store_true", help="import a model's own classes, which runs their code")
