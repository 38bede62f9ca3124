"""Things that go wrong: kills at chosen calls, and damaged files."""

import os
import pkgutil
import shutil
import signal
import zipfile
from functools import partial, wraps

STEP = "focality.training.module:LoraModule.configure_gradient_clipping"
PACK = "focality.probe.scoring_pass:ScoringPass._score"


def at_call(target, number, accident):
    owner, _, name = target.replace(":", ".").rpartition(".")
    owner, calls = pkgutil.resolve_name(owner), iter(range(1, 10**6))
    real = getattr(owner, name)

    @wraps(real)
    def wrapper(*arguments, **options):
        if next(calls) == number:
            accident(*arguments)
        return real(*arguments, **options)

    setattr(owner, name, wrapper)


def send(number, *_):
    os.kill(os.getpid(), number)


def kill_at(target, number, how=signal.SIGKILL):
    return partial(at_call, target, number, partial(send, how))


def saving_every_piece(then):
    from focality.measure import cache

    cache.SAVE_INTERVAL = 0
    then()


def copy_run(source, target, *without):
    return shutil.copytree(source, target, ignore=shutil.ignore_patterns("wandb", *without))


def zero(path, offset=None, size=512):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2 if offset is None else offset)
        file.write(bytes(size))


def zero_a_tensor(checkpoint):
    with zipfile.ZipFile(checkpoint) as archive:
        member = next(member for member in archive.infolist() if member.filename.endswith("data/1"))
        zero(checkpoint, checkpoint.read_bytes().index(archive.read(member)))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
