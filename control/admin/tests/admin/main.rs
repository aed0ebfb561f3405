//! Both listeners over real sockets, with a made-up node behind them.

mod advice;
mod control;
mod http;
mod support;
mod text;
