//! Data to generate, and the queries that go with it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use pg_test::Session;

use crate::queries::{self, Query};
use crate::{execute, progress_bar, tpc};

pub enum Workload {
    /// With `schema.sql`, and `queries.sql` or `queries/`.
    Folder(PathBuf),
    TpcH,
    TpcDs(tpc::Facts),
}

impl Workload {
    pub fn named(name: &str) -> Result<Workload> {
        Ok(match name {
            "tpch" => Workload::TpcH,
            "tpcds" => Workload::TpcDs(tpc::Facts::Whole),
            "tpcds-part" => Workload::TpcDs(tpc::Facts::ByMonth),
            _ => {
                let own = pg_test::package_root().join("../bench/workloads").join(name);
                let folder = [Path::new(name), &own].into_iter().find(|folder| folder.join("schema.sql").is_file());
                let folder =
                    folder.with_context(|| format!("{name} is no workload, and no folder with a schema.sql"))?;
                Workload::Folder(folder.canonicalize()?)
            }
        })
    }

    pub fn name(&self) -> String {
        match self {
            Workload::Folder(folder) => folder.file_name().unwrap_or_default().to_string_lossy().into(),
            Workload::TpcH => "tpch".into(),
            Workload::TpcDs(tpc::Facts::Whole) => "tpcds".into(),
            Workload::TpcDs(tpc::Facts::ByMonth) => "tpcds-part".into(),
        }
    }

    pub fn queries(&self) -> Result<Vec<Query>> {
        match self {
            Workload::Folder(folder) if folder.join("queries").is_dir() => queries::read(&folder.join("queries")),
            Workload::Folder(folder) => queries::read(&folder.join("queries.sql")),
            Workload::TpcH => Ok(tpc::tpch_queries()),
            Workload::TpcDs(_) => bail!("name a folder of TPC-DS queries with --queries: see docs/benchmarking.md"),
        }
    }

    pub fn load(&self, session: &mut Session, scale: f64) -> Result<()> {
        match self {
            Workload::Folder(folder) => run_script(session, &folder.join("schema.sql"), scale),
            Workload::TpcH => tpc::load(session, tpc::tpch_tables(scale)),
            Workload::TpcDs(facts) => tpc::load(session, tpc::tpcds_tables(scale, *facts)?),
        }
    }
}

fn run_script(session: &mut Session, path: &Path, scale: f64) -> Result<()> {
    let statements = pg_test::case_file::statements(path);
    let bar = progress_bar("Loading", statements.len());
    for statement in bar.wrap_iter(statements.iter()) {
        bar.set_message(statement.lines().next().unwrap_or_default().to_owned());
        execute(session, &statement.replace(":scale", &scale.to_string()))?;
    }
    bar.finish_and_clear();
    Ok(())
}
