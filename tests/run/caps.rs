//! The caps on frameworks, as stand-ins for them see their settings inside a real Python.

use super::*;

/// As real ones do, the old release stops at an option that it does not know.
const TORCH: &str = r#"
import os, types
options = os.environ.get("PYTORCH_CUDA_ALLOC_CONF", os.environ.get("PYTORCH_ALLOC_CONF"))
assert "new" in __file__ or "fraction" not in (options or "")
cuda = types.SimpleNamespace(_lazy_call=lambda call: call(), set_per_process_memory_fraction=print)
print(options)
"#;

/// `None` where there is no Python.
fn with_python() -> Option<Machine> {
    let found = Command::new("python3").args(["-c", "import sys; print(sys.executable)"]).output();
    let machine = Machine::with_cards("0 40400 0\n1 40400 0");
    symlink(String::from_utf8(found.ok()?.stdout).ok()?.trim(), machine.path("bin/python")).ok()?;
    for (folder, release) in [("new", "2.10.0+cu128"), ("old", "2.9.1")] {
        for name in ["torch".to_owned(), format!("torch-{release}.dist-info")] {
            fs::create_dir_all(machine.path(folder).join(name)).unwrap();
        }
        machine.write(&format!("{folder}/torch/__init__.py"), TORCH);
    }
    let show = |word| {
        format!(
            "import os\nprint(*(f'{{k}}={{v}}' for k, v in os.environ.items() if '{word}' in k))"
        )
    };
    machine.write("jax.py", &show("MEM_FRACTION"));
    machine.write("cupy.py", &show("CUPY"));
    Some(machine)
}

#[test]
fn each_framework_is_capped_beside_the_lines_own_settings() {
    let Some(machine) = with_python() else { return };
    machine.write("jax.sh", "XLA_CLIENT_MEM_FRACTION=0.9 python -c 'import jax'");
    let (torch, cap) = ("python -c 'import torch'", "per_process_memory_fraction:0.2308");
    let old_torch = format!("PYTHONPATH=old:$PYTHONPATH {torch}");
    let cases = [
        (torch.to_owned(), cap.to_owned()),
        (format!("PYTORCH_ALLOC_CONF=a:b {torch}"), format!("a:b,{cap}")),
        (
            format!("PYTORCH_CUDA_ALLOC_CONF=per_process_memory_fraction:0.9,a:b {torch}"),
            format!("a:b,{cap}"),
        ),
        (
            format!("PYTORCH_ALLOC_CONF=per_process_memory_fraction:0.1 {torch}"),
            "per_process_memory_fraction:0.1".into(),
        ),
        (old_torch.clone(), "None\n0.2308".into()),
        (format!("[gpu=2x0.25] {old_torch}"), "None".into()),
        (format!("PYTORCH_ALLOC_CONF=a:b,{cap} {old_torch}"), "a:b\n0.2308".into()),
        (format!("PYTHONPATH=old {torch}"), "None\n0.2308".into()),
        (format!("A=1 PYTHONPATH=\"$PWD/new\" {torch}"), cap.to_owned()),
        (format!("export PYTHONPATH=old; cd . && env PYTHONPATH=new {torch}"), cap.to_owned()),
        (format!("(export B=2 PYTHONPATH='new'; {torch})"), cap.to_owned()),
        (
            "PYTHONPATH= python -c 'import os, sys; print(os.getcwd() in sys.path)'".into(),
            "False".into(),
        ),
        ("python -c 'import sys; print(sys.argv[1])' PYTHONPATH=x".into(), "PYTHONPATH=x".into()),
        ("echo export PYTHONPATH=x".into(), "export PYTHONPATH=x".into()),
        (format!("[gpu=1] PYTHONPATH=new {torch}"), "None".into()),
        (format!("[gpu=1] {torch}"), "None".into()),
        ("python -c 'import jax'".into(), "XLA_PYTHON_CLIENT_MEM_FRACTION=0.2308".into()),
        (
            "XLA_CLIENT_MEM_FRACTION=0.1 python -E -c 'import jax'".into(),
            "XLA_CLIENT_MEM_FRACTION=0.1".into(),
        ),
        ("sh jax.sh".into(), "XLA_CLIENT_MEM_FRACTION=0.2308".into()),
        (
            "CUPY_GPU_MEMORY_LIMIT=5% python -c 'import cupy'".into(),
            "CUPY_GPU_MEMORY_LIMIT=5%".into(),
        ),
        (
            "CUPY_GPU_MEMORY_LIMIT=50% python -c 'import cupy'".into(),
            "CUPY_GPU_MEMORY_LIMIT=9680453632".into(),
        ),
    ];
    let jobs: Vec<_> = cases.iter().map(|(job, _)| job.as_str()).collect();
    machine.run_with(&[("PYTHONPATH", "new")], "--each gpu=0.25", jobs.join("\n")).succeeded();
    for (at, (job, expected)) in cases.iter().enumerate() {
        assert_eq!(&machine.log(at + 1), expected, "{job}");
    }
}

#[test]
fn the_users_own_sitecustomize_still_runs() {
    let Some(machine) = with_python() else { return };
    machine.write("new/sitecustomize.py", "print('mine'); known = True");
    let job = "python -c 'import sitecustomize, torch; print(sitecustomize.known)'";
    machine.run_with(&[("PYTHONPATH", "new")], "--each gpu=0.25", job).succeeded();
    assert_eq!(machine.log(1), "mine\nper_process_memory_fraction:0.2308\nTrue");
}

#[test]
fn a_job_on_a_share_has_default_settings_that_the_user_can_replace_or_turn_off() {
    let machine = Machine::with_cards("0 40400 0");
    let given = |inherited: &[_], arguments| {
        machine.run_with(inherited, arguments, "env > variables").succeeded();
        let starts = ["XLA_", "TF_", "PYTORCH_", "CUPY_", "SLOTWISE_GPU_USABLE_F"];
        let variables = machine.read("variables");
        let lines = variables.lines().filter(|line| starts.iter().any(|it| line.starts_with(it)));
        let mut lines: Vec<_> = lines.map(str::to_owned).collect();
        lines.sort();
        lines
    };
    let all = [
        "CUPY_GPU_MEMORY_LIMIT=9680453632",
        "SLOTWISE_GPU_USABLE_FRACTION=0.2308",
        "TF_FORCE_GPU_ALLOW_GROWTH=true",
        "TF_PER_DEVICE_MEMORY_LIMIT_MB=9232",
        "XLA_PYTHON_CLIENT_MEM_FRACTION=0.2308",
        "XLA_PYTHON_CLIENT_PREALLOCATE=false",
    ];
    assert_eq!(given(&[], "--each gpu=0.25"), all);
    assert_eq!(given(&[], "--each gpu=0.25 --no-enforce"), [all[1], all[2], all[5]]);
    assert_eq!(given(&[], "--each gpu=1"), ["SLOTWISE_GPU_USABLE_FRACTION=0.9808"]);
    let own = [("TF_FORCE_GPU_ALLOW_GROWTH", "false"), ("XLA_CLIENT_MEM_FRACTION", "0.2")];
    assert_eq!(
        given(&own, "--each gpu=0.25"),
        [all[0], all[1], "TF_FORCE_GPU_ALLOW_GROWTH=false", all[3], "XLA_CLIENT_MEM_FRACTION=0.2"]
    );
}

#[test]
fn the_fraction_allows_all_that_is_usable_of_what_cuda_reports() {
    // An H200's size. The stand-in's driver keeps 400 MiB, which CUDA leaves out of its total.
    for need in ["gpu=1/3", "gpu=0.25", "gpu=1/8", "gpu=1024MiB", "gpu=1"] {
        let machine = Machine::with_cards("0 143771 0");
        let line = "echo $SLOTWISE_GPU_USABLE_MIB $SLOTWISE_GPU_USABLE_FRACTION";
        machine.run(&format!("--each {need}"), line).succeeded();
        let log = machine.log(1);
        let (usable, fraction) = log.split_once(' ').unwrap();
        let block = usable.parse::<u64>().unwrap().next_multiple_of(2) as f64;
        let allowed = fraction.parse::<f64>().unwrap() * 143_371.0;
        assert!((block..block + 15.0).contains(&allowed), "{need}: {log}");
    }
}
