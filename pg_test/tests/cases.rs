//! Makes a test of each file `cases/TOPIC/NAME.sql`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).expect("a folder").flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn main() -> ExitCode {
    let cases = pg_test::package_root().join("cases");
    let trials = entries(&cases).into_iter().flat_map(|topic| entries(&topic)).map(|path| {
        let name = path.strip_prefix(&cases).expect("a case").with_extension("").display().to_string();
        Trial::test(name, move || Ok(pg_test::case_file::run(&path)?))
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}
