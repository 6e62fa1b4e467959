//! Runs one turn with the protocol crate's client, which starts the daemon and outlasts its crashes.
//!
//! Usage: `cargo run --example client -- PROMPT`, with `coderd` on the PATH.

use coderd_protocol::api::{Attach, CreateSession, SubmitTurn};
use coderd_protocol::client::{Client, Connector};
use coderd_protocol::event::{Input, OnAsk};
use coderd_protocol::{Env, View};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (env, cwd) = (Env::from_os(std::env::vars_os()), std::env::current_dir()?);
    let prompt = std::env::args().skip(1).collect::<Vec<_>>().join(" ");

    let client = Client::new(Connector::new(&env, &cwd)?);
    let id = client.call(CreateSession::new(cwd.to_string_lossy()).env(env.clone())).await?.session_id;
    // With `env`, a daemon that is restarted gets the key again.
    let mut frames = client.attach(Attach::new(&id).env(env)).await?;
    client.call(SubmitTurn::new(&id, Input::text(prompt)).on_ask(OnAsk::Deny)).await?;

    let mut view = View::new(id);
    while view.state.last_turn.is_none() {
        view.apply(frames.next().await?);
    }
    println!("{:?}", view.state.reply);
    view.state.last_turn.and_then(|(_, ended)| ended.error).map_or(Ok(()), |problem| Err(problem.into()))
}
