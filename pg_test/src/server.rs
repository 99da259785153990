//! A scratch server that loads the extension from a private folder, so that the installation is left as it is.

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, OnceLock};
use std::{env, fs};

use postgres::Config;
use postgres::config::Host;

use crate::installation::{self, program_folder};

/// The server refuses to run as root, so root runs it as this user and group.
const NOBODY: u32 = 65534;

const SETTINGS: &str = "
listen_addresses = ''
port = 5432
fsync = off
autovacuum = off
jit = off
timezone = 'UTC'
shared_buffers = 256MB
max_locks_per_transaction = 512
";

/// Waits for its input to close, which happens however the test process ends, and then clears up.
const WATCHDOG: &str = r#"trap '' INT TERM HUP; read -r _; "$1" stop -s -m immediate -D "$2/data"; rm -rf "$2""#;

pub struct Server {
    config: Config,
    /// Absent for a server that somebody else started.
    watchdog: Option<Child>,
}

impl Server {
    /// The server that `PG_TEST_SERVER` names by a connection string, or else one scratch server for the process.
    pub fn shared() -> &'static Server {
        static SHARED: LazyLock<Server> = LazyLock::new(|| match env::var("PG_TEST_SERVER") {
            Ok(address) => Server::at(address.parse().expect("a connection string")),
            Err(_) => Server::start("shared_preload_libraries = 'pg_cascades'"),
        });
        &SHARED
    }

    /// A server that is running already.
    pub fn at(config: Config) -> Server {
        Server { config, watchdog: None }
    }

    /// Starts a scratch server with further lines for `postgresql.conf`. It listens on a private socket only.
    pub fn start(settings: &str) -> Server {
        Server::start_from("initdb", "-D data -U postgres -A trust -E UTF8 --locale=C --no-sync", settings)
    }

    /// Starts a hot standby of this scratch server.
    pub fn standby(&self, settings: &str) -> Server {
        let [Host::Unix(socket)] = self.config.get_hosts() else { panic!("a scratch server has one socket") };
        let arguments = format!("-D data -h {} -p 5432 -U postgres -c fast -R --no-sync", socket.display());
        Server::start_from("pg_basebackup", &arguments, settings)
    }

    /// `program` makes the folder `data`.
    fn start_from(program: &str, arguments: &str, settings: &str) -> Server {
        let library = library();
        let programs = program_folder();
        let home = Home::create();
        let watchdog = home
            .command("/bin/sh")
            .args(["-c", WATCHDOG, "watchdog"])
            .args([&programs.join("pg_ctl"), &home.path])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .expect("start the watchdog");
        let mut config = Config::new();
        config.host_path(&home.path).user("postgres");
        let server = Server { config, watchdog: Some(watchdog) };

        let launch = installation::stage(&home.path.join("installation"), library).expect("stage the extension");
        home.run(&programs.join(program), arguments);
        let path = home.path.display();
        let configuration = format!("{SETTINGS}unix_socket_directories = '{path}'\n{}{settings}\n", launch.settings);
        fs::write(home.path.join("data/postgresql.conf"), configuration).expect("write the configuration");
        home.run(&programs.join("pg_ctl"), &format!("start -w -D data -l server.log -p {}", launch.program.display()));
        server
    }

    pub fn config(&self, database: &str) -> Config {
        self.config.clone().dbname(database).to_owned()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(watchdog) = &mut self.watchdog {
            // `wait` closes the watchdog's input first.
            watchdog.wait().ok();
        }
    }
}

/// The folder that holds a scratch server's data, socket, log and extension files.
struct Home {
    path: PathBuf,
    as_nobody: bool,
}

impl Home {
    fn create() -> Home {
        // Not TMPDIR, which may be too long for a socket or closed to other users.
        let path = PathBuf::from(format!("/tmp/pg_cascades-{:016x}", fastrand::u64(..)));
        fs::create_dir(&path).expect("create the scratch folder");
        fs::set_permissions(&path, PermissionsExt::from_mode(0o700)).expect("close the scratch folder");
        let as_nobody = fs::metadata(&path).expect("the scratch folder").uid() == 0;
        let home = Home { path, as_nobody };
        home.hand_over(&home.path);
        home
    }

    fn hand_over(&self, path: &Path) {
        if self.as_nobody {
            chown(path, Some(NOBODY), Some(NOBODY)).expect("hand a file to the server's user");
        }
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        // Backtraces help with a failure, and must do no harm where a server happens to inherit the setting.
        command.current_dir(&self.path).env("RUST_BACKTRACE", "1");
        if self.as_nobody {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn run(&self, program: &Path, arguments: &str) {
        let name = program.display();
        let output = self.command(program).args(arguments.split(' ')).output().unwrap_or_else(|error| {
            panic!("cannot run {name}: {error}. Under root, the user `nobody` must be able to read the installation.")
        });
        let log = fs::read_to_string(self.path.join("server.log")).unwrap_or_default();
        assert!(output.status.success(), "{name} failed:\n{}{log}", String::from_utf8_lossy(&output.stderr));
    }
}

/// The library that `PG_TEST_LIBRARY` names, or else a fresh optimized build with the plan verifier.
fn library() -> &'static Path {
    static LIBRARY: OnceLock<PathBuf> = OnceLock::new();
    LIBRARY.get_or_init(|| env::var_os("PG_TEST_LIBRARY").map_or_else(build_library, PathBuf::from))
}

fn build_library() -> PathBuf {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(crate::package_root().join(".."));
    cargo.args("build -p pg_cascades --profile quick --no-default-features --features verify --features".split(' '));
    cargo.arg(format!("pg{}", installation::major()));
    // Build scripts watch the variables that cargo gave this process, and would run again on their account.
    for (name, _) in env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.contains("_MANIFEST_")) {
        cargo.env_remove(name);
    }
    let output = cargo.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit()).output();
    let output = output.expect("run cargo");
    assert!(output.status.success(), "the extension does not build");
    String::from_utf8_lossy(&output.stdout)
        .lines()
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
        .filter(|message| message["target"]["name"] == "pg_cascades")
        .find_map(|message| message["filenames"][0].as_str().map(PathBuf::from))
        .expect("cargo names the library")
}
