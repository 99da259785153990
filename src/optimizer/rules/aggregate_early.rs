pub fn aggregate_early(_: &mut crate::optimizer::ir::Statement, _: crate::optimizer::Context) {}
