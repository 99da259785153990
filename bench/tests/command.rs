//! Runs the benchmark as a user does, on little data. No time is checked.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

/// Its exit code, what it printed, and the folder of its results.
fn bench(test: &str, arguments: &[&str]) -> (Option<i32>, String, PathBuf) {
    let out = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(test);
    let mut command = Command::new(env!("CARGO_BIN_EXE_bench"));
    let output = command.args(arguments).args(["--runs", "1", "--out"]).arg(&out).output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap(), out)
}

#[test]
fn the_own_workload_gives_a_table_and_a_chart() {
    let (code, text, out) = bench("own", &["--scale", "0.01"]);
    assert!(code == Some(0) && text.contains("0 unchecked; 0 different or failed"), "{text}");
    let table = fs::read_to_string(out.join("telemetry.tsv")).unwrap();
    assert!(table.lines().any(|row| row.starts_with("heat_wave\t") && row.ends_with("\tpg_cascades\tsame")), "{table}");
    assert!(fs::read_to_string(out.join("telemetry.svg")).unwrap().contains(">heat_wave<"));
}

#[test]
fn every_way_of_sending_tells_right_answers_from_wrong_ones() {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("mixed");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("schema.sql"), "create table t as select generate_series(1, 10 * :scale) a;\n").unwrap();
    let queries = [
        ("right", "select a, a::char(3) as b from t order by a", "same"),
        (
            "unordered",
            "select a from (table t order by (a = 1) <> current_setting('pg_cascades.enable')::bool) t",
            "ties",
        ),
        ("wrong", "select current_setting('pg_cascades.enable')", "DIFFERENT"),
        ("broken", "select b from t", "does not exist"),
    ];
    fs::write(folder.join("queries.sql"), queries.map(|(name, sql, _)| format!("-- {name}\n{sql};\n")).concat())
        .unwrap();
    for via in ["simple", "prepared", "cursor", "plpgsql", "ctas"] {
        let (code, text, _) = bench(via, &[folder.to_str().unwrap(), "--via", via]);
        assert_eq!(code, Some(1), "{text}");
        for (name, _, verdict) in queries {
            assert!(text.lines().any(|row| row.contains(name) && row.ends_with(&format!("{verdict} |"))), "{text}");
        }
    }
}
