//! The PostgreSQL installation that the extension is built against, and a private likeness of it that has the extension.

use std::env::consts::DLL_EXTENSION;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

fn pg_config(option: &str) -> String {
    let program = env::var("PGRX_PG_CONFIG_PATH").unwrap_or("pg_config".into());
    let output = Command::new(program).arg(option).output().expect("run pg_config");
    String::from_utf8_lossy(&output.stdout).trim().into()
}

pub fn program_folder() -> PathBuf {
    pg_config("--bindir").into()
}

/// The cargo feature for its major version.
pub fn feature() -> String {
    let version = pg_config("--version");
    let major = version.split(|character: char| !character.is_ascii_digit()).find(|digits| !digits.is_empty());
    format!("pg{}", major.expect("pg_config names a version"))
}

/// Returns the server program of a likeness under `root`, which is made of links.
///
/// A server finds its other files relative to its own program, so that one is a copy. Only 18 has a setting instead.
pub fn mirror_with_extension(root: &Path, library: &Path) -> io::Result<PathBuf> {
    let [programs, libraries, shared] =
        ["--bindir", "--pkglibdir", "--sharedir"].map(|it| PathBuf::from(pg_config(it)));
    let mirrored = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
    let extensions = shared.join("extension");
    for folder in [&programs, &extensions, &libraries] {
        fs::create_dir_all(mirrored(folder))?;
        for made in mirrored(folder).ancestors().take_while(|made| made.starts_with(root)) {
            fs::set_permissions(made, PermissionsExt::from_mode(0o755))?;
        }
    }
    let copy = |from: &Path, to: PathBuf| {
        fs::copy(from, mirrored(&to))?;
        fs::set_permissions(mirrored(&to), PermissionsExt::from_mode(0o755))
    };
    copy(&programs.join("postgres"), programs.join("postgres"))?;
    let suffix = if libraries.join("plpgsql.so").exists() { "so" } else { DLL_EXTENSION };
    copy(library, libraries.join("pg_cascades").with_extension(suffix))?;
    let project = crate::package_root().join("..");
    copy(&project.join("pg_cascades.control"), extensions.join("pg_cascades.control"))?;
    for script in fs::read_dir(project.join("sql"))?.flatten() {
        copy(&script.path(), extensions.join(script.file_name()))?;
    }

    // The program may also look for the shared libraries that it is linked with in `../lib`.
    let beside = programs.with_file_name("lib");
    for folder in [&programs, &extensions, &shared, &libraries, &beside].into_iter().filter(|folder| folder.is_dir()) {
        fs::create_dir_all(mirrored(folder))?;
        for file in fs::read_dir(folder)?.flatten().map(|file| file.path()) {
            if mirrored(&file).symlink_metadata().is_err() {
                symlink(&file, mirrored(&file))?;
            }
        }
    }
    Ok(mirrored(&programs.join("postgres")))
}
