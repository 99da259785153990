//! The PostgreSQL installation that the extension is built against, and a way to use it without changing it.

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

pub fn major() -> u32 {
    let version = pg_config("--version");
    let mut numbers = version.split(|character: char| !character.is_ascii_digit());
    numbers.find_map(|digits| digits.parse().ok()).expect("pg_config names a version")
}

/// How to start a server that finds the extension in a folder of its own.
pub struct Launch {
    pub program: PathBuf,
    /// Lines for `postgresql.conf`.
    pub settings: String,
}

/// Puts the extension where it would be installed, but under `root`.
pub fn stage(root: &Path, library: &Path) -> io::Result<Launch> {
    let folders = ["--bindir", "--pkglibdir", "--sharedir"].map(|option| PathBuf::from(pg_config(option)));
    let ([programs, libraries, shared], mirror) = (folders, Mirror(root));
    let (extensions, project) = (shared.join("extension"), crate::package_root().join(".."));
    let suffix = if libraries.join("plpgsql.so").exists() { "so" } else { DLL_EXTENSION };
    mirror.write(&libraries.join("pg_cascades").with_extension(suffix), &fs::read(library)?)?;
    mirror.write(&extensions.join("pg_cascades.control"), &fs::read(project.join("pg_cascades.control"))?)?;
    for script in fs::read_dir(project.join("sql"))?.flatten() {
        mirror.write(&extensions.join(script.file_name()), &fs::read(script.path())?)?;
    }
    let program = programs.join("postgres");
    let mut settings = format!("dynamic_library_path = '{}:$libdir'\n", mirror.of(&libraries).display());
    if major() >= 18 {
        settings += &format!("extension_control_path = '{}:$system'\n", mirror.of(&shared).display());
        return Ok(Launch { program, settings });
    }

    // Older servers have no such setting. They find their files relative to their program, so that is copied too.
    mirror.write(&program, &relocated(fs::read(&program)?, &shared, &mirror.of(&shared)))?;
    for folder in [&programs, &extensions, &shared, &libraries, &programs.with_file_name("lib")] {
        mirror.link_the_rest(folder)?;
    }
    Ok(Launch { program: mirror.of(&program), settings })
}

/// A program from conda ignores where it lies. Its paths are padded with zeros, to be overwritten when it is moved.
fn relocated(mut program: Vec<u8>, from: &Path, to: &Path) -> Vec<u8> {
    let [mut from, mut to] = [from, to].map(|path| path.as_os_str().as_encoded_bytes().to_vec());
    to.push(0);
    from.resize(to.len(), 0);
    if let Some(at) = program.windows(from.len()).position(|bytes| bytes[0] == from[0] && bytes == from) {
        program[at..at + to.len()].copy_from_slice(&to);
    }
    program
}

/// A folder that repeats the paths of the file system.
struct Mirror<'a>(&'a Path);

impl Mirror<'_> {
    fn of(&self, path: &Path) -> PathBuf {
        self.0.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Whatever the umask, the server's user can read and run the file.
    fn write(&self, file: &Path, content: &[u8]) -> io::Result<()> {
        let file = self.of(file);
        fs::create_dir_all(file.with_file_name(""))?;
        fs::write(&file, content)?;
        let mut made = file.ancestors().take_while(|path| path.starts_with(self.0));
        made.try_for_each(|path| fs::set_permissions(path, PermissionsExt::from_mode(0o755)))
    }

    /// Links each file of the folder that the mirror lacks, if it has the folder.
    fn link_the_rest(&self, folder: &Path) -> io::Result<()> {
        let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|file| file.path());
        let mut missing = files.filter(|file| self.of(folder).is_dir() && self.of(file).symlink_metadata().is_err());
        missing.try_for_each(|file| symlink(&file, self.of(&file)))
    }
}
