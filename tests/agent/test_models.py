import pytest

from slurm_hetero.agent.models import amd_model, cpu_model, instruction_sets, mig_model, nvidia_model

X86 = "processor\t: 0\nvendor_id\t: {}\ncpu family\t: {}\nmodel\t\t: {}\nmodel name\t: Any\nstepping\t: {}\n\n"


@pytest.mark.parametrize(
    ("cpuinfo", "model"),
    [
        (X86.format("AuthenticAMD", 23, 49, 0) * 2, "rome"),
        (X86.format("GenuineIntel", 6, 85, 4), "skylake"),
        (X86.format("GenuineIntel", 6, 85, 7), "cascadelake"),
        (X86.format("GenuineIntel", 6, 85, "unknown"), "skylake"),
        (X86.format("GenuineIntel", 19, 1, 0), "intel-19-1"),
        (X86.format("HygonGenuine", 24, 0, 1), "hygongenuine-24-0"),
        ("processor\t: 0\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU part\t: 0xd4f\n", "neoverse-v2"),
        ("processor\t: 0\ncpu\t\t: POWER9, altivec supported\nmodel\t\t: 8335-GTH\n", "power9"),
        ("", None),
    ],
)
def test_a_processor_is_named_by_its_generation(tmp_path, cpuinfo, model):
    (tmp_path / "cpuinfo").write_text(cpuinfo)
    assert cpu_model(tmp_path / "cpuinfo") == model


@pytest.mark.parametrize(
    ("names", "megabytes", "model"),
    [
        (["NVIDIA A100-SXM4-80GB", "A100-SXM4-80GB"], [81920, 81251], "a100-80gb"),
        (["NVIDIA A100-SXM4-40GB"], [40960, 40536], "a100-40gb"),
        (["NVIDIA A100 80GB PCIe", "NVIDIA A100-PCIE-80GB"], [81920], "a100-pcie-80gb"),
        (["NVIDIA H100 80GB HBM3"], [81559], "h100-80gb"),
        (["NVIDIA H100 PCIe"], [81559], "h100-pcie-80gb"),
        (["NVIDIA A40"], [46068, 49140], "a40-48gb"),
        (["GeForce RTX 2080 Ti", "NVIDIA GeForce RTX 2080 Ti"], [11019, 11264], "rtx-2080-ti-11gb"),
        (["NVIDIA RTX 6000 Ada Generation"], [49140], "rtx-6000-ada-48gb"),
        (["Quadro RTX 6000"], [24576], "rtx-6000-24gb"),
        (["NVIDIA GB10"], [0], "gb10"),
    ],
)
def test_a_gpu_has_one_name_whatever_its_driver_and_its_error_correction(names, megabytes, model):
    assert {nvidia_model(name, size << 20) for name in names for size in megabytes} == {model}


def test_only_the_flags_that_a_compiler_can_target_are_instruction_sets(tmp_path):
    (tmp_path / "cpuinfo").write_text("vmx flags\t: avx9\nflags\t\t: fpu ssse3 sse4_2 smep avx512f ibrs fma\n" * 2)
    assert instruction_sets(tmp_path / "cpuinfo") == {"ssse3", "sse4_2", "avx512f", "fma"}


def test_parts_of_gpus_and_gpus_that_the_table_lacks():
    assert mig_model("a100-40gb", "NVIDIA A100-SXM4-40GB MIG 1g.5gb+me", 1) == "a100-40gb-1g.5gb-me"
    assert mig_model("a100-40gb", "A100-SXM4-40GB", 4864 << 20) == "a100-40gb-mig-5gb"
    assert amd_model("0x74a1\n", 196592 << 20, parts=8) == "mi300x-192gb-1of8"
    assert amd_model("0x744c\n", 24560 << 20) == "amd-744c-24gb"
