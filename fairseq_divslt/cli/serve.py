"""`divslt serve` offers a local page on which to sign, speak, play a file or type, and watch the translation arrive."""

import argparse
import ipaddress
import os
import secrets
from pathlib import Path
from urllib.parse import quote

from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.cli.common import Commands, add_command, add_device, check_url, positive_int
from fairseq_divslt.errors import import_extra, logger
from fairseq_divslt.simul.flags import stream_options
from fairseq_divslt.simul.policies.registry import POLICIES
from fairseq_divslt.web.limits import Limits

_MEGABYTE = 1_000_000
_LATENCY_OPTIONS = [declared for declared in stream_options({}) if declared.latency]


def add_parser(commands: Commands) -> None:
    """Add `serve` to the subcommands of `divslt`."""
    parser = add_command(commands, "serve", "try models on a local page: sign, speak, drop in a file, or type", _run)
    parser.add_argument("checkpoints", nargs="+", metavar="CKPT", help="a sign model, or what --mt-checkpoint takes")
    parser.add_argument("--host", default="127.0.0.1", help="address to listen on (default: this machine only)")
    parser.add_argument("--port", type=int, default=8080, help="0 takes any free one (%(default)s)")
    parser.add_argument("--url", help="where browsers reach the page, if through a proxy or under another name")
    parser.add_argument("--no-secret", action="store_true", help="with --host or --url, ask for no secret link")
    add_device(parser)
    policy = parser.add_argument_group("policy", "The page starts with these, for each model that they suit.")
    policy.add_argument("--segmenter", choices=POLICIES, help="default: local-agreement")
    policy.add_argument("--segmenter-checkpoint", type=Path, metavar="CKPT", help="also offer this predictor of cuts")
    for declared in _LATENCY_OPTIONS:
        declared.add_flag(policy)
    limits = parser.add_argument_group("limits")
    for flag, default, metavar, help in (
        ("--max-upload", Limits.upload_bytes // _MEGABYTE, "MB", "the largest file"),
        ("--max-streams", Limits.streams, "N", "how many tabs may translate at once"),
        ("--idle-after", Limits.idle_seconds, "SECONDS", "a stream without a request for this long is closed"),
    ):
        limits.add_argument(flag, type=positive_int, default=default, metavar=metavar, help=f"{help} ({default})")
    translator = parser.add_argument_group("for every model")
    translator.add_argument("--tts-voice", metavar="VOICE", help="a Piper voice's name or file, to speak on the page")
    translator.add_argument("--sentence-checkpoint", type=Path, metavar="CKPT", help="a model that finds sentences")
    for declared in TranslatorOptions.declared():
        if declared.name != "mt_checkpoint":
            declared.add_flag(translator)


def _run(args: argparse.Namespace) -> None:
    hosting = import_extra("fairseq_divslt.serving.hosting", "serve")
    check_url(args.url)
    with hosting.listen(args.host, args.port) as listener:  # first, so that a port in use is reported at once
        from fairseq_divslt.web.models import load_models, start_with
        from fairseq_divslt.web.server import serve

        shared = [
            "segmenter_checkpoint",
            "sentence_checkpoint",
            "tts_voice",
            *(o.name for o in TranslatorOptions.declared()),
        ]
        models = load_models(args.checkpoints, args.device, {name: getattr(args, name, None) for name in shared})
        given = {name: getattr(args, name) for name in ("segmenter", *(option.name for option in _LATENCY_OPTIONS))}
        start_with(models, {name: value for name, value in given.items() if value is not None})
        own, secret = hosting.own_address(listener), None
        if not args.no_secret and (args.url or not ipaddress.ip_address(listener.getsockname()[0]).is_loopback):
            secret = os.environ.get("DIVSLT_SECRET") or secrets.token_urlsafe(24)
        logger.info("Open this address in a browser. Ctrl-C stops.")
        address = args.url or own
        print(f"{address.rstrip('/')}/?token={quote(secret, safe='')}" if secret else address, flush=True)
        limits = Limits(args.max_upload * _MEGABYTE, args.max_streams, args.idle_after)
        serve(models, limits, listener, [own, f"http://{args.host}:{listener.getsockname()[1]}", address], secret)
