//! A short, fixed run of the differential tester. `make fuzz` runs a long one.

use pg_test::fuzz::Tester;

#[test]
fn random_queries_give_the_same_answers() {
    let mut tester = Tester::default();
    (4..=13).for_each(|seed| tester.run_seed(seed, 200));
    assert!(tester.failures.is_empty(), "{}", tester.failures.join("\n"));
    assert!(tester.compared >= 1500, "{tester}");
    assert!(tester.planned_here * 100 >= tester.compared * 95, "{tester}");
    assert!(tester.with_rows * 3 >= tester.compared, "{tester}");
}
