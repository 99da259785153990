//! The leaves of a plan that are no tables.

use pgrx::pg_sys::{self, NodeTag, RTEKind};

use super::frame::{Frame, Input};
use super::{Emitter, Node, Want};
use crate::executor::custom_scan;
use crate::executor::spec::{CteSpec, Spec};
use crate::optimizer::ir::{ColId, Cte, Op, Source};
use crate::optimizer::physical::{Engine, Plan};
use crate::postgres::expr;
use crate::postgres::node::{Ptr, list_of};

impl Emitter<'_> {
    pub(super) fn leaf(&mut self, plan: &Plan, op: &Op, want: Want) -> Node {
        let (planning, mut frame) = (self.database.planning, Frame::default());
        let node = match op {
            Op::Source(source) => self.source(&mut frame, source),
            Op::ReadCte(id, columns) => {
                let (cte, mut scan) = (&self.statement.ctes[*id], Ptr::<pg_sys::CteScan>::make());
                (scan.ctePlanId, scan.cteParam) = self.cte(*id);
                scan.scan.scanrelid = planning.add_derived(RTEKind::RTE_CTE, &cte.name, cte.tree.output.len());
                let attno = |source: &ColId| {
                    cte.tree.output.iter().position(|column| column == source).expect("the CTE has the column") as i16
                        + 1
                };
                let columns = columns.iter().map(|(own, source)| (*own, attno(source)));
                if self.solution.reads_in_batches(*id) && !self.has_record(&cte.tree.output) {
                    self.expose(&mut frame, pg_sys::INDEX_VAR, columns);
                    let node = self.batch_cte_scan(scan, cte, plan.divided);
                    frame.is_parallel_aware = self.gather.is_some();
                    return self.assemble(node, plan, frame, &want);
                }
                self.expose(&mut frame, scan.scan.scanrelid as i32, columns);
                scan.plan()
            }
            Op::WorkTable(id, columns) => {
                let mut scan = Ptr::<pg_sys::WorkTableScan>::make();
                (scan.scan.scanrelid, scan.wtParam) =
                    (planning.add_derived(RTEKind::RTE_CTE, b"previous_round", columns.len()), self.work_tables[id]);
                planning.entry(scan.scan.scanrelid).self_reference = true;
                frame.params.insert(scan.wtParam);
                self.expose(&mut frame, scan.scan.scanrelid as i32, columns.iter().copied().zip(1..));
                scan.plan()
            }
            // Result ignores its qual.
            _ if !want.quals.is_empty() => {
                let columns = op.defined();
                let node = self.leaf(plan, op, Want::of(&columns));
                return self.evaluate(plan, Input { node, columns }, &want, Engine::Rows);
            }
            _ => {
                let mut result = Ptr::<pg_sys::Result>::make();
                if let Op::Empty(columns) = op {
                    result.resconstantqual = list_of([expr::boolean(Some(false))]).cast();
                    frame
                        .values
                        .extend(columns.iter().map(|column| (*column, expr::null(self.statement.columns[*column].ty))));
                }
                result.plan()
            }
        };
        self.assemble(node, plan, frame, &want)
    }

    /// EXPLAIN names the fields of an anonymous record by following it to its source, which it cannot do through a
    /// custom node that has no `lefttree`.
    pub(super) fn has_record(&self, columns: &[ColId]) -> bool {
        columns.iter().any(|column| self.statement.columns[*column].ty.is_record())
    }

    fn batch_cte_scan(&self, scan: Ptr<pg_sys::CteScan>, cte: &Cte, divided: bool) -> Ptr<pg_sys::Plan> {
        let spec = CteSpec { name: cte.name.to_vec(), plan_id: scan.ctePlanId, channel: scan.cteParam, divided };
        let column = |(column, attno): (&ColId, i16)| {
            expr::var(scan.scan.scanrelid as i32, attno, self.statement.columns[*column].ty)
        };
        let mut node = custom_scan(&Spec::Cte(spec));
        node.custom_scan_tlist = expr::target_list(cte.tree.output.iter().zip(1..).map(column));
        node.custom_relids = expr::bitmap([scan.scan.scanrelid as i32]);
        node.plan()
    }

    /// Makes each column the given attribute of `varno`.
    pub(super) fn expose(&self, frame: &mut Frame, varno: i32, columns: impl Iterator<Item = (ColId, i16)>) {
        frame.values.extend(
            columns.map(|(column, attno)| (column, expr::var(varno, attno, self.statement.columns[column].ty))),
        );
    }

    fn source(&mut self, frame: &mut Frame, source: &Source) -> Ptr<pg_sys::Plan> {
        let bound = self.database.sources.borrow()[source.handle];
        let call = self.translate(frame, &source.call);
        self.expose(
            frame,
            bound.range_index as i32,
            source.columns.iter().map(|column| (*column, self.statement.columns[*column].attno)),
        );
        macro_rules! scan {
            ($kind:ident, $($field:ident = $value:expr),*) => {{
                let mut scan = Ptr::<pg_sys::$kind>::make();
                scan.scan.scanrelid = bound.range_index;
                $(scan.$field = $value;)*
                scan.plan()
            }};
        }
        match bound.entry.rtekind {
            RTEKind::RTE_FUNCTION => {
                // A function is only called again when a parameter that it names has changed.
                let functions = call
                    .cast::<pg_sys::List>()
                    .into_iter()
                    .flat_map(|list| list.items())
                    .filter_map(Ptr::cast::<pg_sys::RangeTblFunction>);
                let may_change = |part: Ptr| matches!(part.tag(), NodeTag::T_Param | NodeTag::T_SubPlan);
                for mut function in functions.filter(|function| function.node().contains(&may_change)) {
                    function.funcparams = expr::bitmap(frame.params.iter().copied());
                }
                scan!(FunctionScan, functions = call.raw(), funcordinality = bound.entry.funcordinality)
            }
            RTEKind::RTE_VALUES => scan!(ValuesScan, values_lists = call.raw()),
            RTEKind::RTE_TABLEFUNC => scan!(TableFuncScan, tablefunc = call.raw()),
            _ => scan!(NamedTuplestoreScan, enrname = bound.entry.enrname),
        }
    }
}
