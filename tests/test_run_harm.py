"""A dry run leaves the user's files, model cache, Hub account and trackers alone."""

import subprocess
import sys

import pytest

import dry
from dry import SCRIPTS

FILE_WORK = SCRIPTS / "file_work.py"


def fingerprint(folder):
    def describe(path):
        status = path.lstat()
        content = path.read_bytes() if path.is_file() and status.st_size < 1 << 24 else None
        return status.st_mode, status.st_size, status.st_mtime_ns, content

    return {path: describe(path) for path in folder.rglob("*")}


def make_users_files(folder):
    for name in ("a/a", "a/b", "b/a/a", "b/c", "c"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    (folder / "d").symlink_to("b/a")
    return folder


@pytest.mark.parametrize("seed", range(30))
def test_random_file_work_reads_as_if_real_and_changes_nothing(tmp_path, seed):
    guarded, real = make_users_files(tmp_path / "guarded"), make_users_files(tmp_path / "real")
    before = fingerprint(guarded)
    seen = dry.run(guarded, "--gpu t4", f"python {FILE_WORK} {seed}")
    assert seen.stdout == subprocess.check_output(
        [sys.executable, FILE_WORK, str(seed)], cwd=real, text=True
    )
    assert fingerprint(guarded) == before
    assert len(seen.stdout.splitlines()) > 100


def test_other_programs_are_guarded_too(tmp_path):
    before = fingerprint(make_users_files(tmp_path))
    line = "rm -r a; mv b moved; echo new > c; cp -a moved copy;"
    line += " sed -i s/new/newer/ c; cat c; ls . copy"
    done = dry.run(tmp_path, "--gpu t4", f"sh -ec '{line}'")
    assert done.stdout.split() == ["newer", ".:", "c", "copy", "d", "moved", "copy:", "a", "c"]
    assert fingerprint(tmp_path) == before


def test_the_kernel_refuses_a_write_that_goes_round_libc(tmp_path):
    raw = """
        import ctypes, os, platform
        libc = ctypes.CDLL(None, use_errno=True)
        print(libc.syscall(444, 0, 0, 1) > 0)  # landlock_create_ruleset's version
        unlinkat = {"x86_64": 263, "aarch64": 35}[platform.machine()]
        libc.syscall(unlinkat, -100, b"c", 0)
    """
    done = dry.run(make_users_files(tmp_path), "--gpu t4", dry.script(tmp_path, raw))
    if done.stdout.startswith("False"):
        pytest.skip("this kernel lacks Landlock")
    assert done.stdout.startswith("True")
    assert (tmp_path / "c").read_text() == "c"


@pytest.mark.slow
def test_a_real_checkpoint_survives_rotation_saving_and_pushing(tmp_path, mock_hub):
    import transformers

    import hollow

    config = transformers.LlamaConfig(
        num_hidden_layers=1, hidden_size=64, intermediate_size=64, num_attention_heads=2
    )
    for folder in ("out", "out/checkpoint-1"):
        transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / folder)
    mock_hub.models["acme/base"] = hollow.write_model(
        tmp_path / "base", config.to_dict() | {"architectures": ["LlamaForCausalLM"]}
    )
    before = fingerprint(tmp_path)

    options = "--output_dir out --max_steps 3 --save_steps 1 --save_total_limit 1"
    options += " --push_to_hub --hub_model_id acme/mine --report_to wandb"
    variables = mock_hub.variables | {
        "HF_TOKEN": "hf_madeUp",
        "WANDB_BASE_URL": mock_hub.url,
        "WANDB_MODE": "online",
    }
    result = dry.report(
        tmp_path,
        "--gpu t4",
        f"python {SCRIPTS}/trainer.py --model acme/base {options}",
        **variables,
    )
    assert result["run"]["saving"]
    assert "Uploads were dropped: Weights & Biases, the Hub." in result["warnings"]
    assert fingerprint(tmp_path) == before  # which holds the model cache too
    assert set(mock_hub.methods) == {"GET", "HEAD"}


def test_only_requests_that_read_get_out(tmp_path, mock_hub):
    requests = """
        import socket, sys, urllib.request, pytest, requests
        url = sys.argv[1]
        assert requests.post(url, json={"loss": 0}).ok and requests.get(url).status_code == 404
        assert urllib.request.urlopen(url, b"loss").read() == b"{}"
        with pytest.raises(OSError, match="unreachable"):
            socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])))
        print("done")
    """
    done = dry.run(tmp_path, "--gpu t4", f"{dry.script(tmp_path, requests)} {mock_hub.url}")
    assert done.stdout == "done\n", done.stderr
    assert mock_hub.methods == ["GET"]


def test_a_real_driver_and_its_devices_are_left_alone(tmp_path):
    source = "void _exit(int); __attribute__((constructor)) void loaded(void) { _exit(9); }"
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / name]
        subprocess.run(command, input=source, text=True, check=True)
    script = """
        import ctypes, pytest
        assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
        assert ctypes.CDLL("libnvidia-ml.so.1").nvmlInit_v2() == 0
        with pytest.raises(PermissionError):
            open("/dev/nvidiactl")
        print("done")
    """
    done = dry.run(
        tmp_path, "--gpu t4", dry.script(tmp_path, script), LD_LIBRARY_PATH=str(tmp_path)
    )
    assert done.stdout == "done\n", done.stderr
