//! Our own client, against a server that restarts and through a proxy that misbehaves.

/// Runs each function as two tests: in our dialect, and against what looks like ZeroFS.
macro_rules! in_both_dialects {
    ($($test:ident),* $(,)?) => {
        $(mod $test {
            #[test]
            fn f() -> crate::support::Test {
                super::$test(super::Rig::start(zf_wire::Dialect::F))
            }

            #[test]
            fn z() -> crate::support::Test {
                super::$test(super::Rig::start(zf_wire::Dialect::Z))
            }
        })*
    };
}

mod connecting;
mod files;
mod load;
mod locks;
mod proxy;
mod recovery;
mod rig;
