//! The unchanged ZeroFS client library. Both releases have the same interface, so one suite is compiled for each.

mod v0_3 {
    use zerofs_client_03 as library;
    include!("suite.rs");
}

mod v0_4 {
    use zerofs_client_04 as library;
    include!("suite.rs");
}
