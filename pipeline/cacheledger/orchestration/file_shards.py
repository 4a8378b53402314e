"""The division of unread files among `extract` tasks: small files by name, and a large one by byte range."""

from cacheledger.common.fingerprints import compute_fingerprint
from cacheledger.common.formatting import format_names
from cacheledger.lake.part_records import get_name_key
from cacheledger.orchestration.stage_runner import StageRunner
from cacheledger.orchestration.task_values import FileShard
from cacheledger.stages.extract.byte_ranges import RANGE_BYTES, ByteRange, extract_byte_range, plan_byte_ranges
from cacheledger.stages.extract.listing import SourceFile, index_sources

_MAX_WHOLE_FILE_SHARDS = 64
_MAX_FILE_NAME_LENGTH = 100  # Airflow stores at most 250 characters of a mapped task's name


def plan_shards(runner: StageRunner, unread_files: list[SourceFile]) -> list[FileShard]:
    """Divide `unread_files` into at least one shard, and store the plans of split files in the lake of `runner`."""
    ranges = plan_byte_ranges(runner.lake, unread_files, index_sources(runner.settings))
    split_names = sorted({byte_range.file_name for byte_range in ranges})
    files = [file for file in unread_files if file.name not in split_names]
    batch_count = sum(file.size for file in files) // RANGE_BYTES + 1
    shard_count = max(1, min(len(files), batch_count, _MAX_WHOLE_FILE_SHARDS))
    shards = [
        FileShard(index=index, count=shard_count, name="", split_names=split_names) for index in range(shard_count)
    ]
    for shard in shards:
        names = [_shorten_name(file.name) for file in files if _is_in_shard(file.name, shard)]
        shard["name"] = format_names(names, 1) or ("no other new files" if ranges else "no new files")
    for index, byte_range in enumerate(ranges, shard_count):
        name = f"{_shorten_name(byte_range.file_name)}, {byte_range.start >> 20}-{byte_range.end >> 20} MiB"
        shards.append(FileShard(index=index, count=shard_count, name=name, byte_range=byte_range._asdict()))
    return shards


def extract_shard(runner: StageRunner, shard: FileShard, files: list[SourceFile]) -> None:
    """Read the content of the listed `files` that is in `shard`, with `runner`.

    If a file's ranges cannot be committed, it is read whole, and so are the files to which it can have been rotated.
    """
    if "byte_range" not in shard:
        runner.extract_files([file for file in files if _is_in_shard(file.name, shard)])
        return
    byte_range = ByteRange(**shard["byte_range"])
    unread_files = runner.take_snapshot().find_unread_files(files)
    file = next((file for file in unread_files if file.name == byte_range.file_name), None)
    if not extract_byte_range(runner.lake, byte_range, file, index_sources(runner.settings)):
        name_key = get_name_key(byte_range.file_name)
        runner.extract_files([file for file in files if get_name_key(file.name).startswith(name_key)])


def _is_in_shard(file_name: str, shard: FileShard) -> bool:
    is_split = file_name in shard.get("split_names", ())
    return not is_split and int(compute_fingerprint(file_name), 16) % shard["count"] == shard["index"]


def _shorten_name(file_name: str) -> str:
    """Return the last directory and the base name of `file_name`."""
    return "/".join(file_name.split("/")[-2:])[-_MAX_FILE_NAME_LENGTH:]
