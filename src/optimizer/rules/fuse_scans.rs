pub fn fuse_scans(_: &mut crate::optimizer::ir::Statement, _: crate::optimizer::Context) {}
