//! Both listeners over real sockets, with a made-up node behind them.

mod control;
mod http;
mod support;
mod text;
