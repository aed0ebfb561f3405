//! A scripted HTTP server, for the replies that the S3 server never gives.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

pub struct Mock {
    pub url: String,
    state: Arc<Mutex<State>>,
}

struct State {
    answer: Box<dyn FnMut(&str) -> String + Send>,
    heads: Vec<String>,
    connections: usize,
}

impl Mock {
    /// Gives the replies in order, and then repeats the last.
    pub async fn start(replies: impl IntoIterator<Item = String>) -> Self {
        let mut replies: VecDeque<_> = replies.into_iter().collect();
        Self::start_with(move |_| if replies.len() > 1 { replies.pop_front().unwrap() } else { replies[0].clone() })
            .await
    }

    /// `answer` is given the head of each request.
    pub async fn start_with(answer: impl FnMut(&str) -> String + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let state = State { answer: Box::new(answer), heads: Vec::new(), connections: 0 };
        let mock = Self { url: format!("http://{}", listener.local_addr().unwrap()), state: Arc::new(state.into()) };
        let state = mock.state.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                state.lock().connections += 1;
                tokio::spawn(serve(BufReader::new(stream), state.clone()));
            }
        });
        mock
    }

    /// The first line and the headers of each request so far, in lower case.
    pub fn heads(&self) -> Vec<String> {
        self.state.lock().heads.clone()
    }

    pub fn connections(&self) -> usize {
        self.state.lock().connections
    }
}

async fn serve(mut stream: BufReader<TcpStream>, state: Arc<Mutex<State>>) -> std::io::Result<()> {
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut head).await? == 0 {
                return Ok(());
            }
        }
        head.make_ascii_lowercase();
        let len = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        stream.read_exact(&mut vec![0; len.unwrap_or(0)]).await?;
        let reply = {
            let mut state = state.lock();
            state.heads.push(head.clone());
            (state.answer)(&head)
        };
        stream.write_all(reply.as_bytes()).await?;
    }
}

/// `headers` are whole lines.
pub fn reply(status: u16, headers: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 {status} X\r\nETag: \"tag\"\r\nLast-Modified: Mon, 01 Jan 2024 00:00:00 GMT\r\n\
         Content-Length: {}\r\n{headers}\r\n{body}",
        body.len()
    )
}

pub fn refusal(status: u16, code: &str) -> String {
    reply(status, "", &format!("<?xml version=\"1.0\"?>\n<Error><Code>{code}</Code><Message>Qz7</Message></Error>"))
}
