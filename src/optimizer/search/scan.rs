//! Ways to read a table.

use std::rc::Rc;

use super::{Candidate, Contest, Search};
use crate::optimizer::ir::{ColId, ColSet, Expr, Facts, SortKey};
use crate::optimizer::physical::{Cost, Engine, Physical, Scan};
use crate::optimizer::{BatchMode, Delegation};

/// What our scan pays for a page, in `seq_page_cost`; a fresh worker pays more, to map it.
const PAGE: f64 = 0.5;
const WORKER_PAGE: f64 = 0.75;
/// In tuples: opening a leaf; planning and starting one under PostgreSQL's Append.
const OPEN_LEAF: f64 = 150.0;
const PLAN_LEAF: f64 = 1000.0;

/// Fetching a row from the same page as the last one, and from a page of its own.
const CLUSTERED_ROW: f64 = 5.0;
const SCATTERED_ROW: f64 = 45.0;

impl Search<'_> {
    pub(super) fn implement_scan(&mut self, contest: &mut Contest, scan: &Rc<Scan>) {
        if scan.table.sharded && self.scan_shards(contest, scan) {
            return;
        }
        let request = contest.request;
        let is_small = scan
            .table
            .workers
            .map_or(scan.known.survey.pages < self.context.settings.min_parallel_pages, |workers| workers == 0);
        if request.is_divided() && is_small && scan.table.scannable {
            return;
        }
        if scan.table.scannable && request.order.is_empty() {
            self.scan_sequentially(contest, scan);
        }
        let order = request.order.iter().map(|key| (Expr::Column(key.column), *key)).collect();
        self.delegate_scan(contest, scan, order);
    }

    fn scan_sequentially(&mut self, contest: &mut Contest, scan: &Rc<Scan>) {
        let (settings, request, survey) = (self.context.settings, contest.request, &scan.known.survey);
        let share = scan.visited / if request.is_divided() { self.rates.processes() } else { 1.0 };
        let (pages, tested, rows) = (survey.pages * share, survey.rows * share, self.rows(contest.group, request));
        let columns = scan.own.len() as f64;

        let page_cost = settings.seq_page_cost * if request.is_divided() { WORKER_PAGE } else { PAGE };
        let reading = pages * page_cost
            + self.rates.tuples(survey.leaves.len() as f64 * scan.visited * OPEN_LEAF)
            + tested * (self.rates.tuples(0.2) + self.price(&scan.conditions, Engine::Batches));
        let work = rows * self.rates.tuples(0.12 * columns);
        let cost = Cost::default().plus(reading + work).allowed_if(settings.enable_seqscan);
        let op = Physical::Scan { scan: scan.clone(), selectors: vec![], filters: vec![], reading };
        self.offer(contest, Candidate { op, inputs: &[], cost, work, engine: Engine::Batches });

        if scan.table.partitioning.is_none() && settings.batch != BatchMode::Force {
            let per_row = self.rates.tuples(1.0 + 0.2 * columns) + self.price(&scan.conditions, Engine::Rows);
            let cost = Cost::default()
                .plus(pages * settings.seq_page_cost + tested * per_row)
                .allowed_if(settings.enable_seqscan);
            self.offer(
                contest,
                Candidate { op: Physical::SeqScan(scan.clone()), inputs: &[], cost, work: 0.0, engine: Engine::Rows },
            );
        }
    }

    /// Offers PostgreSQL's plan where it may know better: for a table that we cannot read, or through an index.
    pub(super) fn delegate_scan(&mut self, contest: &mut Contest, scan: &Rc<Scan>, order: Vec<(Expr, SortKey)>) {
        let (request, columns) = (contest.request, self.memo.columns);
        let indexed: ColSet =
            scan.own.iter().copied().filter(|column| scan.table.is_indexed_by(columns[*column].attno)).collect();
        let may_use_index = match order.first() {
            Some(_) if order.iter().any(|(key, _)| key.has_subquery() || key.is_volatile()) => return,
            Some((first, _)) => {
                order.iter().any(|(key, _)| key.mentions(&indexed))
                    && (first.mentions(&indexed) || !scan.conditions.is_empty())
            }
            None => {
                scan.conditions.iter().any(|condition| condition.mentions(&indexed))
                    || !self.context.settings.enable_seqscan
            }
        };
        let is_lookup = !self.memo[contest.group].outer.is_empty();
        if scan.table.scannable
            && (!may_use_index || (request.is_divided() && (is_lookup || scan.table.partitioning.is_some())))
        {
            return;
        }
        let terms = Delegation {
            order,
            share: Some(request.share).filter(|share| *share < 1.0),
            divided: request.is_divided(),
        };
        let rows = self.rows(contest.group, request);
        let known = (is_lookup && terms.order.is_empty()).then(|| self.btree_lookup(scan));
        let Some(cost) = known.flatten().or_else(|| self.quoted(scan, &terms, rows)) else {
            return;
        };
        let per_row = self.price(scan.conditions.iter().filter(|condition| condition.has_subplan()), Engine::Rows);
        let leaves = if scan.table.partitioning.is_some() { scan.known.survey.leaves.len() as f64 } else { 0.0 };
        let cost = cost.plus(rows * per_row).plus_setup(self.rates.tuples(leaves * PLAN_LEAF));
        self.offer(
            contest,
            Candidate {
                op: Physical::Delegated(scan.clone(), terms),
                inputs: &[],
                cost,
                work: 0.0,
                engine: Engine::Rows,
            },
        );
    }

    fn quoted(&self, scan: &Scan, terms: &Delegation, rows: f64) -> Option<Cost> {
        let quote = self.context.catalog.quote(&scan.request(self.memo.columns), &scan.known.survey, terms)?;
        if scan.table.scannable && !quote.uses_index {
            return None;
        }
        // A high `random_page_cost` prices pages as if they came from disk, while our own scan takes them to be cached.
        let scale = scan.visited * self.context.settings.random_page_cost.max(1.0).powf(-0.5);
        Some(Cost {
            disabled: quote.disabled,
            setup: 0.0,
            startup: quote.startup * scale,
            total: quote.total * scale + rows * self.fetch(scan, terms),
        })
    }

    /// What PostgreSQL's price leaves out of fetching a row through an index: it counts a cached page only once.
    fn fetch(&self, scan: &Scan, terms: &Delegation) -> f64 {
        let attno = |column: &ColId| self.memo.columns[*column].attno;
        let is_covered = scan
            .table
            .indexes
            .iter()
            .any(|index| index.plain && scan.own.iter().all(|own| index.columns.contains(&attno(own))));
        let leading = terms.order.first().map_or_else(|| ColSet::of(&scan.conditions), |(first, _)| first.columns());
        let is_in_order =
            |column: ColId| scan.known.unfiltered.spreads.get(&column).is_some_and(|spread| spread.is_in_order);
        let per_row = if leading.iter().any(is_in_order) { CLUSTERED_ROW } else { SCATTERED_ROW };
        if is_covered || !scan.table.scannable { 0.0 } else { self.rates.tuples(per_row / 2.0) }
    }

    /// The cost of finding rows by equalities on the first columns of a plain btree, if there are any.
    fn btree_lookup(&self, scan: &Scan) -> Option<Cost> {
        let (columns, known) = (self.memo.columns, &scan.known);
        let own: ColSet = scan.own.iter().copied().collect();
        let fixed_by = |condition: &Expr| {
            let (comparison, _, side, _) = condition.as_equality().and(condition.split(&own))?;
            side.bare_column().filter(|column| comparison.is_native_to(*column, columns) && !comparison.nulls_match)
        };
        let fixed: Vec<ColId> = scan.conditions.iter().filter_map(fixed_by).collect();
        let plain = scan.table.indexes.iter().filter(|index| index.plain && self.context.settings.enable_indexscan);
        let costs = plain.filter_map(|index| {
            let prefix: Vec<ColId> = index
                .columns
                .iter()
                .map_while(|attno| fixed.iter().copied().find(|id| columns[*id].attno == *attno))
                .collect();
            let is_clustered = known.unfiltered.spreads[prefix.first()?].is_in_order;
            let is_unique = known.unfiltered.keys.iter().any(|key| key.is_subset(&prefix.iter().copied().collect()));
            let has_key = prefix.iter().any(|column| scan.table.is_partitioned_by(columns[*column].attno));
            let found = if is_unique {
                1.0
            } else {
                known.survey.rows / known.unfiltered.groups(prefix) * if has_key { 1.0 } else { scan.visited }
            };
            let fetch = self.rates.tuples(if is_clustered { CLUSTERED_ROW } else { SCATTERED_ROW });
            let descents =
                self.rates.descent(known.survey.pages) * (known.survey.leaves.len() as f64 * scan.visited).max(1.0);
            Some((
                descents,
                descents + found * (fetch + self.rates.evaluation(Facts::of(&scan.conditions), Engine::Rows)),
            ))
        });
        costs.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(startup, total)| Cost { startup, total, ..Cost::default() })
    }
}
