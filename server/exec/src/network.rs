//! The ways through a sandbox's network barrier: the proxy, and ports that a person has opened.
//!
//! All are served by the daemon. Where the sandbox has a loopback of its own, its supervisor hands over
//! sockets that belong to it, so nothing inside relays a byte.

mod checkpoint;
#[cfg(target_os = "linux")]
pub(crate) mod inside;
mod owner;
mod proxy;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use checkpoint::Checkpoint;
use proxy::Proxy;
pub use proxy::{Admission, Egress, Errand, GH_HOST, Login, SIGNER_HOST};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::{AbortHandle, JoinSet};

const MAX_CONNECTIONS: usize = 256;

/// The network that a socket belongs to: the machine's, or a sandbox's own.
#[derive(Clone)]
pub(crate) enum Side {
    Host,
    #[cfg(target_os = "linux")]
    Inside(Arc<inside::Inside>),
}

impl Side {
    async fn socket(&self, address: IpAddr) -> io::Result<TcpSocket> {
        match self {
            Self::Host if address.is_ipv4() => TcpSocket::new_v4(),
            Self::Host => TcpSocket::new_v6(),
            #[cfg(target_os = "linux")]
            Self::Inside(inside) => inside.clone().socket(address.is_ipv6()).await,
        }
    }

    async fn listen(&self, port: u16) -> io::Result<TcpListener> {
        let socket = self.socket(Ipv4Addr::LOCALHOST.into()).await?;
        socket.set_reuseaddr(cfg!(unix))?;
        socket
            .bind((Ipv4Addr::LOCALHOST, port).into())
            .map_err(|error| io::Error::other(format!("can't listen on port {port}: {error}")))?;
        socket.listen(128)
    }

    /// A server that listens on `localhost` may have either address.
    pub(crate) async fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let at =
            async |address: IpAddr| self.socket(address).await?.connect(SocketAddr::new(address, port)).await;
        match at(Ipv4Addr::LOCALHOST.into()).await {
            Err(_) => at(Ipv6Addr::LOCALHOST.into()).await,
            connected => connected,
        }
    }
}

/// One shell's network. It outlasts each renewal of the sandbox, and every connection ends with it.
pub(crate) struct Network {
    /// The network that commands run in.
    pub(crate) side: Side,
    pub(crate) proxy_port: u16,
    /// The ports on which commands may serve this machine.
    pub(crate) exposed: BTreeSet<u16>,
    pub(crate) checkpoint: Checkpoint,
    proxy: Arc<Proxy>,
    /// The machine's ports that are passed in.
    doors: HashMap<u16, AbortHandle>,
    tasks: JoinSet<()>,
}

impl Network {
    pub(crate) async fn open(side: Side) -> io::Result<Self> {
        let listener = side.listen(0).await?;
        let checkpoint = Checkpoint::default();
        let proxy = Arc::new(Proxy::new(!matches!(side, Side::Host), checkpoint.clone()));
        let proxy_port = listener.local_addr()?.port();
        let mut tasks = JoinSet::new();
        let serving = proxy.clone();
        tasks.spawn(serve(listener, move |client| serving.clone().serve(client)));
        Ok(Self {
            side,
            proxy_port,
            exposed: BTreeSet::new(),
            checkpoint,
            proxy,
            doors: HashMap::new(),
            tasks,
        })
    }

    pub(crate) fn is_private(&self) -> bool {
        !matches!(self.side, Side::Host)
    }

    /// Where a port is, if whatever listens on it must be a command.
    pub(crate) fn side_of_own(&self, port: u16) -> Option<Side> {
        let is_inner = self.is_private() && port != self.proxy_port && !self.doors.contains_key(&port);
        (is_inner || self.exposed.contains(&port)).then(|| self.side.clone())
    }

    /// Makes exactly these ports of the machine reachable from a private loopback.
    pub(crate) async fn pass_in(&mut self, ports: &BTreeSet<u16>) -> io::Result<()> {
        for (_, door) in self.doors.extract_if(|port, _| !ports.contains(port)) {
            door.abort();
        }
        for &port in ports {
            // A port that is also exposed would lead back to itself.
            if self.is_private() && !self.doors.contains_key(&port) && !self.exposed.contains(&port) {
                let listener = self.side.listen(port).await?;
                let checkpoint = self.checkpoint.clone();
                let relay = move |client| {
                    let checkpoint = checkpoint.clone();
                    async move { checkpoint.splice(client, Side::Host.connect(port).await?).await }
                };
                self.doors.insert(port, self.tasks.spawn(serve(listener, relay)));
            }
        }
        Ok(())
    }

    /// Lets commands serve on a port of the machine's loopback. It must be free, or this would be a way to
    /// reach whatever has it.
    pub(crate) async fn expose(&mut self, port: u16) -> io::Result<()> {
        if self.exposed.contains(&port) {
            return Ok(());
        } else if self.doors.contains_key(&port) || Side::Host.connect(port).await.is_ok() {
            return Err(io::Error::other(format!("the port {port} is in use on this machine")));
        } else if self.is_private() {
            let listener = Side::Host.listen(port).await?;
            let (side, checkpoint) = (self.side.clone(), self.checkpoint.clone());
            let relay = move |client| {
                let (side, checkpoint) = (side.clone(), checkpoint.clone());
                async move { checkpoint.splice(side.connect(port).await?, client).await }
            };
            self.tasks.spawn(serve(listener, relay));
        }
        self.exposed.insert(port);
        Ok(())
    }

    /// Lets a job use the proxy, and gives the variables that tell its programs how.
    pub(crate) fn admit(
        &self,
        job: u64,
        egress: Egress,
        is_alive: impl Fn(u64) -> bool,
    ) -> Vec<(String, String)> {
        let url = format!("http://{job}:{}@127.0.0.1:{}", egress.password, self.proxy_port);
        let java = java_options(job, &egress.password, self.proxy_port);
        self.proxy.admit(job, egress, is_alive);
        let proxies = ["http_proxy", "https_proxy", "all_proxy"].map(|name| (name, url.as_str()));
        let both_cases = |(name, value): (&str, &str)| {
            [name.to_owned(), name.to_uppercase()].map(|name| (name, value.to_owned()))
        };
        let mut variables: Vec<_> = proxies
            .into_iter()
            .chain([("no_proxy", "localhost,127.0.0.1,::1")])
            .flat_map(both_cases)
            .collect();
        variables.extend(
            ["npm_config_proxy", "npm_config_https_proxy", "CARGO_HTTP_PROXY"]
                .map(|name| (name.to_owned(), url.clone())),
        );
        variables.push(("NODE_USE_ENV_PROXY".to_owned(), "1".to_owned()));
        variables.extend(["YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"].map(|name| (name.to_owned(), url.clone())));
        variables.push(("CODERD_PROXY".to_owned(), url));
        // Gradle's daemon would outlive this command's way to the network.
        variables.push(("GRADLE_OPTS".to_owned(), format!("{java} -Dorg.gradle.daemon=false")));
        variables.push(("MAVEN_OPTS".to_owned(), format!("{java} {MAVEN_HEEDS_OPTIONS}")));
        variables
    }
}

/// The names of one setting in Maven 3 and in Maven 4.
const MAVEN_HEEDS_OPTIONS: &str =
    "-Daether.connector.http.useSystemProperties=true -Daether.transport.apache.useSystemProperties=true";

/// Java takes no proxy from the environment.
fn java_options(user: u64, password: &str, port: u16) -> String {
    let of = |scheme: &str| {
        format!(
            "-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port} -D{scheme}.proxyUser={user} -D{scheme}.proxyPassword={password}"
        )
    };
    format!("{} {} -Djdk.http.auth.tunneling.disabledSchemes=", of("http"), of("https"))
}

/// A proxy on the machine's loopback for a tool of the daemon's own, which ends when this is dropped.
pub struct PolicyProxy {
    /// The port on which it listens.
    pub port: u16,
    /// The password of [`Self::USER`].
    pub password: String,
    _task: JoinSet<()>,
}

impl PolicyProxy {
    /// The name that it must be given.
    pub const USER: &str = "0";

    /// Starts a proxy on a free port.
    pub async fn open(egress: Egress) -> io::Result<Self> {
        let listener = Side::Host.listen(0).await?;
        let proxy = Arc::new(Proxy::new(false, Checkpoint::default()));
        let mut task = JoinSet::new();
        let port = listener.local_addr()?.port();
        let password = egress.password.clone();
        proxy.admit(0, egress, |_| true);
        task.spawn(serve(listener, move |client| proxy.clone().serve(client)));
        Ok(Self { port, password, _task: task })
    }
}

async fn serve<F: Future<Output = io::Result<()>> + Send + 'static>(
    listener: TcpListener,
    handle: impl Fn(TcpStream) -> F,
) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((client, _)) => drop(connections.spawn(handle(client))),
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use base64::Engine;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    /// These names are read as numbers, so nothing is looked up; and every address is refused, so nothing is reached.
    #[tokio::test]
    async fn the_address_that_an_allowed_name_leads_to_is_judged_too() {
        let asked = Arc::new(Mutex::new(Vec::new()));
        let own = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let heard = asked.clone();
        let port = own.local_addr().unwrap().port();
        let egress = Egress::new("p".into(), &Default::default(), move |host, _| {
            heard.lock().push(host.clone());
            Box::pin(async move { host.parse::<IpAddr>().map_or(Ok(()), |_| Err("no".into())) })
        });
        let proxy = PolicyProxy::open(egress.for_tool(|_| true, |host| host == "localhost", || None, drop))
            .await
            .unwrap();
        for (name, password, status) in
            [("127.1", "p", "403"), ("127.9.1", "p", "403"), ("127.1", "q", "407")]
        {
            let mut client = TcpStream::connect(("127.0.0.1", proxy.port)).await.unwrap();
            let mut answer = String::new();
            let credentials = base64::prelude::BASE64_STANDARD.encode(format!("0:{password}"));
            client
                .write_all(
                    format!(
                        "CONNECT {name}:{port} HTTP/1.1\r\nProxy-Authorization: Basic {credentials}\r\n\r\n"
                    )
                    .as_bytes(),
                )
                .await
                .unwrap();
            client.read_to_string(&mut answer).await.unwrap();
            assert!(answer.contains(status), "{answer}");
        }
        assert_eq!(*asked.lock(), ["127.1", "127.0.0.1", "127.9.1", "127.9.0.1"]);
    }
}
