import errno
import os
import stat

import pytest

from furca.core.errors import StorageError
from furca.store.atomic import atomic_write, private_dir, require_space, sweep
from tests.store.processes import python_process, run_python

PAUSED_WRITER = """
    from furca.store.atomic import atomic_write
    with atomic_write(Path(sys.argv[1])) as stream:
        stream.write(b"theirs")
        print("writing", flush=True)
        input()
"""


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("durable", [True, False])
def test_the_file_is_replaced_at_the_end_and_is_private(path, durable):
    with atomic_write(path, durable=durable) as stream:
        stream.write(b"new")
        assert path.read_bytes() == b"old"
    assert contents(path.parent) == {"file": b"new"}
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_leaves_only_the_earlier_file(path, error):
    with pytest.raises(error), atomic_write(path) as stream:
        stream.write(b"new")
        raise error
    assert contents(path.parent) == {"file": b"old"}


def test_a_full_disk_is_named_in_plain_words(path):
    with pytest.raises(StorageError, match=f"{path}: the disk is full"), atomic_write(path):
        raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("size_bytes", [200, 10**6])
def test_a_write_that_the_system_refuses_leaves_only_the_earlier_file(path, size_bytes):
    code = """
        from furca.core.errors import StorageError
        from furca.store.atomic import atomic_write
        try:
            with atomic_write(Path(sys.argv[1])) as stream:
                stream.write(bytes(int(sys.argv[2])))
        except StorageError as error:
            print(error)
    """
    assert run_python(code, path, size_bytes, max_file_bytes=100).startswith(f"Cannot write {path}")
    assert contents(path.parent) == {"file": b"old"}


def test_a_missing_folder_is_not_created(tmp_path):
    with pytest.raises(StorageError, match="there is no folder"), atomic_write(tmp_path / "a/b"):
        pass
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_only_a_regular_file_is_replaced(tmp_path, make):
    make(tmp_path / "target")
    with pytest.raises(StorageError, match="Name a file"), atomic_write(tmp_path / "target"):
        pass


def test_a_link_is_written_through(path):
    link = path.with_name("link")
    link.symlink_to(path)
    with atomic_write(link) as stream:
        stream.write(b"new")
    assert link.is_symlink()
    assert path.read_bytes() == b"new"


def test_the_longest_file_name_can_be_written(tmp_path):
    with atomic_write(tmp_path / ("n" * 255)):
        pass


def test_the_next_writer_sweeps_up_after_a_killed_one(path):
    with python_process(PAUSED_WRITER, path) as writer:
        writer.stdout.readline()
    assert len(contents(path.parent)) == 2
    assert path.read_bytes() == b"old"
    with atomic_write(path.with_name("other")):
        pass
    assert contents(path.parent) == {"file": b"old", "other": b""}


def test_a_sweep_spares_live_writers(path):
    with python_process(PAUSED_WRITER, path) as writer, atomic_write(path.with_name("ours")):
        writer.stdout.readline()
        sweep(path.parent)
        writer.communicate("\n")
    assert contents(path.parent) == {"file": b"theirs", "ours": b""}


def test_each_new_folder_is_private_and_existing_ones_are_left_alone(tmp_path):
    tmp_path.chmod(0o755)
    folder = private_dir(tmp_path / "a" / "b")
    modes = [stat.S_IMODE(each.stat().st_mode) for each in (tmp_path, folder.parent, folder)]
    assert modes == [0o755, 0o700, 0o700]


def test_a_file_in_the_way_of_a_folder_is_an_error(path):
    with pytest.raises(StorageError, match="Cannot create the folder"):
        private_dir(path / "below")


def test_too_little_space_is_refused_with_the_arithmetic(tmp_path):
    require_space(tmp_path / "not/yet", 1, "packing")
    with pytest.raises(StorageError, match=r"Packing needs 1000000\.0 TB but .* free\. Free \d"):
        require_space(tmp_path, 10**18, "packing")
