//! Turns PostgreSQL's `Query` and catalog into the optimizer's IR. The `Query` is left as it was.

mod builtins;
mod catalog;
mod cte;
mod expr;
mod from;
mod limits;
mod references;
mod select;
mod set_operation;
mod tables;
mod templates;

use hashbrown::{HashMap, HashSet};
use pgrx::pg_sys::{self, Query};

pub use self::catalog::Database;
use self::cte::CteState;
use self::references::References;
use crate::optimizer::ir::{Attno, ColId, ColSet, Columns, Cte, Definition, Expr, Statement, Subquery, Tree};
use crate::postgres::node::Ptr;
use crate::postgres::session::has_stack_room;

#[derive(Debug, strum::EnumIter, thiserror::Error)]
pub enum Unsupported {
    #[error("the query locks rows")]
    RowLocks,
    #[error("a WITH query changes data")]
    WritingCte,
    #[error("a volatile WITH query refers to an outer query")]
    VolatileCorrelatedCte,
    #[error("the arguments of TABLESAMPLE hold a column or a subquery")]
    VaryingSample,
    #[error("a recursive query reads its previous round more than once")]
    RepeatedWorkTable,
    #[error("a recursive UNION has a column that cannot be hashed")]
    UnhashableRecursion,
    #[error("an item of FROM refers to a later one, as a rule's action may")]
    ForwardReference,
    #[error("the query is nested too deeply")]
    TooDeep,
}

type Bound<T> = Result<T, Unsupported>;

/// Binds `query`, which may read the WITH queries of `enclosing`.
pub fn bind(query: Ptr<Query>, enclosing: Option<Ptr<Query>>, database: &Database) -> Bound<Statement> {
    limits::check_written_depth(enclosing.unwrap_or(query))?;
    let mut binder = Binder {
        database,
        columns: Columns::default(),
        subqueries: vec![],
        ctes: vec![],
        levels: vec![],
        recursions: 0,
        depth: 0,
    };
    binder.levels.extend(enclosing.map(|query| Level::new(query, References::default())));
    let main = binder.query(query, None)?;
    let statement = Statement { columns: binder.columns, main, subqueries: binder.subqueries, ctes: binder.ctes };
    limits::check_bound_depth(&statement, binder.depth)?;
    Ok(statement)
}

struct Binder<'a> {
    database: &'a Database,
    columns: Columns,
    subqueries: Vec<Subquery>,
    ctes: Vec<Cte>,
    /// The queries that enclose the point being bound, the innermost last.
    levels: Vec<Level>,
    recursions: usize,
    /// The deepest nesting of queries so far.
    depth: usize,
}

/// One query while it is being bound.
struct Level {
    query: Ptr<Query>,
    references: References,
    /// The range table entries that FROM has named so far.
    named: HashSet<i32>,
    /// By range table entry and attribute number.
    columns: HashMap<(i32, Attno), ColId>,
    /// In the order of the query's WITH list.
    ctes: Vec<CteState>,
    /// The sort-group reference of each grouping key, and its column.
    keys: Vec<(u32, ColId)>,
    /// The keys that a grouping set only turns to NULL in their own target, by their column in the output.
    constant_keys: Vec<Definition>,
    /// Calls that expressions have used and no operator computes yet.
    aggregates: Vec<Definition>,
    window_calls: Vec<(u32, Definition)>,
    /// By depth of nesting, the innermost first.
    set_calls: Vec<Vec<Definition>>,
}

impl Level {
    fn new(query: Ptr<Query>, references: References) -> Level {
        let ctes = query.ctes().map(|_| CteState::Unbound).collect();
        Level {
            query,
            references,
            named: HashSet::new(),
            columns: HashMap::new(),
            ctes,
            keys: vec![],
            constant_keys: vec![],
            aggregates: vec![],
            window_calls: vec![],
            set_calls: vec![],
        }
    }
}

impl Binder<'_> {
    fn level(&mut self) -> &mut Level {
        self.levels.last_mut().expect("binding happens inside a query")
    }

    /// Binds a query. Output columns whose numbers are not among `wanted` may be left out, as NULLs.
    fn query(&mut self, query: Ptr<Query>, wanted: Option<&[Attno]>) -> Bound<Tree> {
        self.check_depth()?;
        if !query.rowMarks.is_null() {
            return Err(Unsupported::RowLocks);
        }
        if query.hasModifyingCTE || query.commandType != pg_sys::CmdType::CMD_SELECT {
            return Err(Unsupported::WritingCte);
        }
        let query = query.with_group_entry();
        let query = wanted.map_or(query, |wanted| references::without_unwanted(query, wanted));
        self.levels.push(Level::new(query, References::of(query)));
        self.depth = self.depth.max(self.levels.len());
        let tree = self.select(query);
        self.require_unnamed_entries();
        self.levels.pop();
        tree
    }

    /// A rule's action carries the target of the statement that fired it, so that its privileges are checked.
    fn require_unnamed_entries(&mut self) {
        let (planning, level) = (self.database.planning, self.level());
        for (entry, _) in level.query.entries().zip(1..).filter(|(_, index)| !level.named.contains(index)) {
            if let Some(permission) = level.query.permission(entry) {
                planning.add_entry(entry, Some(permission));
            }
        }
    }

    fn check_depth(&self) -> Bound<()> {
        crate::batch::host::check_interrupts();
        if has_stack_room(256 * 1024) { Ok(()) } else { Err(Unsupported::TooDeep) }
    }

    /// Runs `bind` as if the query so many levels up were the innermost.
    fn at_level<T>(&mut self, levels_up: u32, bind: impl FnOnce(&mut Self) -> T) -> T {
        let inner = self.levels.split_off(self.levels.len() - levels_up as usize);
        let value = bind(self);
        self.levels.extend(inner);
        value
    }

    fn new_column(&mut self, value: &Expr) -> ColId {
        let column = self.database.describe_type(value.ty(&self.columns));
        self.columns.add(column)
    }

    /// The column that holds `value`: itself if it is among `available`, or one that `definitions` is made to hold.
    fn column_for(&mut self, value: Expr, available: &ColSet, definitions: &mut Vec<Definition>) -> ColId {
        match value {
            Expr::Column(column) if available.contains(column) => column,
            _ => self.define(value, definitions),
        }
    }

    /// A column for `value`, shared with an equal one that is not volatile.
    fn define(&mut self, value: Expr, definitions: &mut Vec<Definition>) -> ColId {
        if let Some((column, _)) =
            definitions.iter().find(|(_, known)| *known == value).filter(|_| !value.is_volatile())
        {
            return *column;
        }
        let column = self.new_column(&value);
        definitions.push((column, value));
        column
    }
}
