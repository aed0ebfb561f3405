//! The control socket, from both ends.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tempfile::tempdir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use zf_admin::{AskError, ControlSocket, ask_status, ask_switchover};

use crate::support::{Node, leader};

fn start(dir: &Path, node: Arc<Node>) {
    tokio::spawn(ControlSocket::bind(dir).unwrap().serve(node));
}

#[tokio::test]
async fn both_commands_work_in_a_directory_with_a_long_path() {
    let top = tempdir().unwrap();
    let (dir, node) = (top.path().join("d".repeat(200)), Node::with(leader()));
    fs::create_dir(&dir).unwrap();
    start(&dir, node.clone());
    assert_eq!(fs::metadata(dir.join("control.sock")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(ask_status(&dir).await.unwrap(), leader());
    assert_eq!(ask_switchover(&dir).await.unwrap(), "node-b leads");
    assert_eq!(node.switchovers.load(Relaxed), 1);
}

#[tokio::test]
async fn a_refusal_gives_its_reason() {
    let dir = tempdir().unwrap();
    start(dir.path(), Arc::default());
    assert_eq!(ask_switchover(dir.path()).await.unwrap_err().to_string(), r"the server refused: there is\nno standby");
}

#[tokio::test]
async fn a_leftover_socket_is_no_server_and_is_replaced() {
    let (empty, left) = (tempdir().unwrap(), tempdir().unwrap());
    drop(ControlSocket::bind(left.path()).unwrap());
    for dir in [&empty.path().join("absent"), empty.path(), left.path()] {
        assert!(ask_status(dir).await.unwrap_err().to_string().starts_with("no server is running here"));
    }
    start(left.path(), Arc::default());
    ask_status(left.path()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_frozen_server_is_given_up_on_and_does_not_switch_over_later() {
    let (dir, node) = (tempdir().unwrap(), Node::with(leader()));
    let frozen = ControlSocket::bind(dir.path()).unwrap();
    assert!(ask_status(dir.path()).await.unwrap_err().to_string().contains("did not answer within 5 s"));
    assert!(ask_switchover(dir.path()).await.unwrap_err().to_string().contains("did not answer within 60 s"));

    tokio::time::resume();
    tokio::spawn(frozen.serve(node.clone()));
    ask_status(dir.path()).await.unwrap();
    assert_eq!(node.switchovers.load(Relaxed), 0);
}

#[tokio::test]
async fn only_a_whole_command_is_obeyed() {
    let (dir, node) = (tempdir().unwrap(), Node::with(leader()));
    start(dir.path(), node.clone());
    for request in ["", "switchover", "switchover now\n", &"a".repeat(256)] {
        let mut stream = UnixStream::connect(dir.path().join("control.sock")).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        stream.shutdown().await.unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await.unwrap();
        assert!(reply.contains("does not know the command"), "{reply}");
    }
    assert_eq!(node.switchovers.load(Relaxed), 0);
}

#[tokio::test]
async fn a_reply_that_is_cut_or_strange_is_an_error() {
    let dir = tempdir().unwrap();
    let listener = UnixListener::bind(dir.path().join("control.sock")).unwrap();
    tokio::spawn(async move {
        for reply in ["", r#"{"Ok":{"#, r#"{"Ok":{"role":"arbiter"}}"#] {
            let (mut stream, _) = listener.accept().await.unwrap();
            stream.read_exact(&mut [0; "status\n".len()]).await.unwrap();
            stream.write_all(reply.as_bytes()).await.unwrap();
        }
    });
    assert!(matches!(ask_status(dir.path()).await, Err(AskError::Ended)));
    assert!(matches!(ask_status(dir.path()).await, Err(AskError::Ended)));
    assert!(matches!(ask_status(dir.path()).await, Err(AskError::Garbled(_))));
}
