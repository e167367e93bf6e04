import io
import subprocess
import tarfile

from evalstream.system.hash_and_tar import pack, tree_digest


def test_a_repository_inside_a_task_is_part_of_it(tmp_path):
    repository = tmp_path / "environment" / "repo"
    repository.mkdir(parents=True)
    (repository / "a.txt").write_text("a")

    def git(*words):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        subprocess.run(["git", *identity, *words], cwd=repository, check=True, capture_output=True)

    git("init")
    git("add", "a.txt")
    git("commit", "-m", "One")
    before = tree_digest(repository.parent)
    with tarfile.open(fileobj=io.BytesIO(pack(repository.parent))) as archive:
        assert {"repo/.git/HEAD", "repo/.git/index"} < set(archive.getnames())

    (repository / "a.txt").rename(tmp_path / "aside")
    (repository / "a.txt").write_text("a")
    git("status")
    assert tree_digest(repository.parent) == before
    git("commit", "--amend", "-m", "Another history")
    assert tree_digest(repository.parent) != before
