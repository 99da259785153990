//! A short, fixed run of the differential tester. `make fuzz` runs a long one.

use pg_test::fuzz::Report;

#[test]
fn random_queries_give_the_same_answers() {
    let mut report = Report::default();
    (1..=10).for_each(|seed| report.run_seed(seed));
    assert!(report.failures.is_empty(), "{}", report.failures.join("\n"));
    assert!(report.compared >= 1500, "{report}");
    assert!(report.planned_here * 100 >= report.compared * 95, "{report}");
    assert!(report.with_rows * 3 >= report.compared, "{report}");
}
