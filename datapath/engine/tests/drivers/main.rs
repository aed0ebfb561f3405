//! What the seam promises, checked for every driver of the build against ordinary blocking I/O.

mod descriptors;
mod files;
mod rig;
mod sockets;
mod waiting;

/// Makes a test of each function for each driver, named as in `sockets::glommio::function`.
macro_rules! for_every_driver {
    ($($test:ident),* $(,)?) => {
        $crate::for_every_driver!(@ compio, Compio, $($test)*);
        $crate::for_every_driver!(@ epoll, Epoll, $($test)*);
        #[cfg(feature = "glommio")]
        $crate::for_every_driver!(@ glommio, Glommio, $($test)*);
        #[cfg(feature = "tokio-uring")]
        $crate::for_every_driver!(@ tokio_uring, TokioUring, $($test)*);
    };
    (@ $module:ident, $driver:ident, $($test:ident)*) => {
        mod $module {
            $(#[test]
            fn $test() {
                let _turn = super::take_turn();
                super::$test(zf_engine::ring::Driver::$driver);
            })*
        }
    };
}
use for_every_driver;
