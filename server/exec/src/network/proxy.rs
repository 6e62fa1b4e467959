//! An HTTP proxy that asks before each connection. It judges the host's name, and never looks inside TLS.
//! A name is looked up only once it has been allowed, so that DNS carries nothing out.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::Checkpoint;
use crate::{GitCall, GitCheck, Shell};

const MAX_HEAD_BYTES: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(30);

/// Whether a connection may be made. The error says why not.
pub type Admission = Pin<Box<dyn Future<Output = Result<(), String>> + Send>>;

/// Something that the daemon does for a command with credentials that the command can't read. The error says why it was not done.
pub type Errand = Arc<dyn Fn(Vec<u8>) -> Result<Vec<u8>, String> + Send + Sync>;

/// The name under which the proxy itself takes what is to be signed.
pub const SIGNER_HOST: &str = "signer.coderd.invalid";
/// The one under which it takes a call of `gh` that only reads.
pub const GH_HOST: &str = "gh.coderd.invalid";
/// The one under which it is asked whether a run of git may go on.
const GIT_HOST: &str = "git.coderd.invalid";
const MAX_ERRAND_BYTES: u64 = 1 << 20;

/// The user's password for a registry, which the proxy adds to requests that fetch from it.
#[derive(Clone, PartialEq)]
pub struct Login {
    /// How the registry's URLs start, after the scheme.
    pub prefix: String,
    /// The value of the `Authorization` header.
    pub authorization: String,
}

/// One command's way to the network.
#[derive(Clone)]
pub struct Egress {
    gate: Arc<dyn Fn(String, u16) -> Admission + Send + Sync>,
    pub(super) password: String,
    upstream: Arc<Matcher>,
    tool: Option<Arc<Tool>>,
    logins: Arc<[Login]>,
    signer: Option<Errand>,
    gh: Option<Errand>,
    pub(crate) git_check: Option<GitCheck>,
}

/// What a proxy does differently when it serves one of the daemon's own tools rather than a command.
struct Tool {
    is_private: fn(IpAddr) -> bool,
    names_this_machine: fn(&str) -> bool,
    shell: Box<dyn Fn() -> Option<Arc<Shell>> + Send + Sync>,
    on_failure: Box<dyn Fn(String) + Send + Sync>,
}

impl Egress {
    /// `password` must be hard to guess. `env` is the client's, and may name a proxy of the user's own.
    pub fn new(
        password: String,
        env: &BTreeMap<String, String>,
        gate: impl Fn(String, u16) -> Admission + Send + Sync + 'static,
    ) -> Self {
        let get = |name: &str| env.get(name).or(env.get(&name.to_uppercase())).cloned().unwrap_or_default();
        let upstream = Matcher::builder()
            .all(get("all_proxy"))
            .http(get("http_proxy"))
            .https(get("https_proxy"))
            .no(get("no_proxy"));
        Self {
            gate: Arc::new(gate),
            password,
            upstream: Arc::new(upstream.build()),
            tool: None,
            logins: Arc::new([]),
            signer: None,
            gh: None,
            git_check: None,
        }
    }

    /// The same, using some of the user's credentials on the command's behalf.
    #[must_use]
    pub fn on_behalf(self, logins: Arc<[Login]>, signer: Option<Errand>, gh: Option<Errand>) -> Self {
        Self { logins, signer, gh, ..self }
    }

    /// The same, with what decides whether each of the command's runs of git may update files.
    #[must_use]
    pub fn checking_git(self, git_check: Option<GitCheck>) -> Self {
        Self { git_check, ..self }
    }

    /// The header that a plain request gets. One that could publish something gets none.
    fn login_for(&self, method: &str, url: &Uri) -> Option<String> {
        let place = format!("{}{}", url.authority()?, url.path());
        let fitting = self.logins.iter().filter(|login| place.starts_with(&login.prefix));
        let login = fitting.max_by_key(|login| login.prefix.len())?;
        let only_fetches = ["GET", "HEAD"].contains(&method);
        only_fetches.then(|| format!("Authorization: {}\r\n", login.authorization))
    }

    /// Adapts it for a [`crate::PolicyProxy`]. A private address that a name resolves to is judged too. A host that names
    /// this machine is first looked for among the shell's own servers. `on_failure` is told why an allowed host could not be
    /// reached.
    #[must_use]
    pub fn for_tool(
        self,
        is_private: fn(IpAddr) -> bool,
        names_this_machine: fn(&str) -> bool,
        shell: impl Fn() -> Option<Arc<Shell>> + Send + Sync + 'static,
        on_failure: impl Fn(String) + Send + Sync + 'static,
    ) -> Self {
        Self {
            tool: Some(Arc::new(Tool {
                is_private,
                names_this_machine,
                shell: Box::new(shell),
                on_failure: Box::new(on_failure),
            })),
            ..self
        }
    }
}

pub(super) struct Proxy {
    jobs: Mutex<BTreeMap<u64, Egress>>,
    /// Whether only this shell's commands can reach it, so that one that sends no password is served too.
    is_private: bool,
    checkpoint: Checkpoint,
}

/// A connection that has been made for a client.
struct Connection {
    server: TcpStream,
    /// Whether the client awaits this proxy's word that it is made.
    is_tunnel: bool,
    /// Present if the server is a command, and the client is a tool.
    servers_checkpoint: Option<Checkpoint>,
}

/// A status, and words for whoever reads the response.
struct Refusal(&'static str, String);

struct Request {
    host: String,
    port: u16,
    credentials: Option<String>,
    /// For plain HTTP: the method, the URL, and the headers that go on.
    plain: Option<(String, Uri, Vec<u8>)>,
}

impl Proxy {
    pub(super) fn new(is_private: bool, checkpoint: Checkpoint) -> Self {
        Self { jobs: Mutex::default(), is_private, checkpoint }
    }

    pub(super) fn admit(&self, job: u64, egress: Egress, is_alive: impl Fn(u64) -> bool) {
        let mut jobs = self.jobs.lock();
        jobs.retain(|job, _| is_alive(*job));
        jobs.insert(job, egress);
    }

    pub(super) async fn serve(self: Arc<Self>, mut client: TcpStream) -> io::Result<()> {
        let (head, early) = timeout(PATIENCE, read_head(&mut client)).await??;
        self.checkpoint.pass().await?;
        let opened = match parse(&head) {
            Some(request) => {
                let egress = self.egress(request.credentials.as_deref(), &client).await?;
                if request.host == SIGNER_HOST {
                    return self.run_errand(client, early, egress.and_then(|egress| egress.signer)).await;
                } else if request.host == GH_HOST {
                    return self.run_errand(client, early, egress.and_then(|egress| egress.gh)).await;
                } else if request.host == GIT_HOST {
                    let errand = checking_git(egress.and_then(|egress| egress.git_check));
                    return self.run_errand(client, early, Some(errand)).await;
                }
                Self::open(request, egress).await
            }
            None => Err(Refusal("400 Bad Request", "This is an HTTP proxy.".into())),
        };
        match opened {
            Ok(Connection { mut server, is_tunnel, servers_checkpoint }) => {
                if is_tunnel {
                    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                }
                server.write_all(&early).await?;
                match servers_checkpoint {
                    Some(checkpoint) => checkpoint.splice(server, client).await,
                    None => self.checkpoint.splice(client, server).await,
                }
            }
            Err(Refusal(status, words)) => {
                let headers = format!(
                    "Proxy-Authenticate: Basic realm=\"coderd\"\r\nConnection: close\r\nContent-Length: {}",
                    words.len() + 1
                );
                client.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{words}\n").as_bytes()).await
            }
        }
    }

    async fn open(request: Request, egress: Option<Egress>) -> Result<Connection, Refusal> {
        let Request { host, port, mut plain, .. } = request;
        let egress = egress.ok_or_else(|| {
            Refusal("407 Proxy Authentication Required", "Use the URL in $https_proxy.".into())
        })?;
        let denied =
            |reason| Refusal("403 Forbidden", format!("The sandbox blocked {host}:{port}: {reason}."));
        let failed = |error: io::Error| {
            let words = format!("Can't reach {host}:{port}: {error}.");
            if let Some(tool) = &egress.tool {
                (tool.on_failure)(words.clone());
            }
            Refusal("502 Bad Gateway", words)
        };
        let local_tool = egress.tool.as_ref().filter(|tool| (tool.names_this_machine)(&host));
        let own = match local_tool.and_then(|tool| (tool.shell)()) {
            Some(shell) => shell.connect_own(port).await,
            None => None,
        };
        let authority =
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        let url =
            format!("{}://{authority}/", if plain.is_some() { "http" } else { "https" }).parse::<Uri>().ok();
        let upstream = url
            .and_then(|url| egress.upstream.intercept(&url))
            .filter(|it| it.uri().scheme_str() == Some("http") && local_tool.is_none());
        let reach = async {
            (egress.gate)(host.clone(), port).await.map_err(denied)?;
            let next = upstream.as_ref().map_or((host.as_str(), port), |it| {
                (it.uri().host().unwrap_or_default(), it.uri().port_u16().unwrap_or(80))
            });
            let addresses: Vec<SocketAddr> = tokio::net::lookup_host(next).await.map_err(failed)?.collect();
            let mut error = io::ErrorKind::NotFound.into();
            for address in addresses {
                // Any name can be pointed at this machine, and allowing the name does not allow that.
                let is_private = egress.tool.as_ref().is_some_and(|tool| (tool.is_private)(address.ip()));
                let guarded = local_form(address.ip()).or(is_private.then(|| address.ip().to_canonical()));
                if let Some(it) =
                    guarded.filter(|it| upstream.is_none() && host != "localhost" && it.to_string() != host)
                {
                    (egress.gate)(it.to_string(), port).await.map_err(denied)?;
                }
                match timeout(PATIENCE, TcpStream::connect(address)).await.unwrap_or_else(|it| Err(it.into()))
                {
                    Ok(server) => return Ok(server),
                    Err(cause) => error = cause,
                }
            }
            Err(failed(error))
        };
        let (mut server, servers_checkpoint) = match own {
            Some((server, checkpoint)) => (server, Some(checkpoint)),
            None => (reach.await?, None),
        };

        let authorization = upstream.as_ref().and_then(|it| it.basic_auth()?.to_str().ok());
        let authorization =
            authorization.map(|value| format!("Proxy-Authorization: {value}\r\n")).unwrap_or_default();
        if let Some((method, url, headers)) = &mut plain
            && !String::from_utf8_lossy(headers).to_ascii_lowercase().contains("\nauthorization:")
        {
            headers.extend(egress.login_for(method, url).unwrap_or_default().bytes());
        }
        let (line, headers) = match (plain, &upstream) {
            (None, None) => return Ok(Connection { server, is_tunnel: true, servers_checkpoint }),
            (None, Some(_)) => (format!("CONNECT {authority}"), Vec::new()),
            (Some((method, url, headers)), Some(_)) => (format!("{method} {url}"), headers),
            (Some((method, url, headers)), None) => {
                (format!("{method} {}", url.path_and_query().map_or("/", |it| it.as_str())), headers)
            }
        };
        let opening =
            format!("{line} HTTP/1.1\r\nHost: {}\r\n{authorization}", authority.trim_end_matches(":80"));
        server.write_all(&[opening.as_bytes(), &headers, b"\r\n"].concat()).await.map_err(failed)?;
        Ok(Connection { server, is_tunnel: false, servers_checkpoint })
    }

    /// The egress of the job whose password the client sent. Some tools, such as Maven, send none, and get the latest job's.
    async fn egress(&self, credentials: Option<&str>, client: &TcpStream) -> io::Result<Option<Egress>> {
        let jobs = self.jobs.lock().clone();
        let named =
            jobs.iter().find(|(job, egress)| credentials == Some(&format!("{job}:{}", egress.password)));
        if let Some((_, egress)) = named {
            return Ok(Some(egress.clone()));
        }
        // The browser always has the password, and a page in another browser must not get through.
        let Some(latest) = jobs.into_values().next_back().filter(|egress| egress.tool.is_none()) else {
            return Ok(None);
        };
        let from = client.peer_addr()?.port();
        let to = client.local_addr()?.port();
        let is_ours = self.is_private
            || tokio::task::spawn_blocking(move || super::owner::is_this_users(from, to)).await?;
        Ok(is_ours.then_some(latest))
    }

    /// The body ends with a zero byte. The answer is the errand's result alone, or a line that says why there is none.
    async fn run_errand(
        &self,
        mut client: TcpStream,
        early: Vec<u8>,
        errand: Option<Errand>,
    ) -> io::Result<()> {
        let mut body = Vec::new();
        let mut input = BufReader::new(AsyncReadExt::chain(&early[..], &mut client).take(MAX_ERRAND_BYTES));
        timeout(PATIENCE, input.read_until(0, &mut body)).await??;
        self.checkpoint.pass().await?;
        let result = match errand {
            Some(errand) if body.pop() == Some(0) => {
                tokio::task::spawn_blocking(move || errand(body)).await?
            }
            _ => Err("This command may not do that with the user's credentials.\n".to_owned()),
        };
        client.write_all(&result.unwrap_or_else(String::into_bytes)).await
    }
}

fn checking_git(check: Option<GitCheck>) -> Errand {
    Arc::new(move |request| {
        let answer = GitCall::from_request(request).map(|call| call.answer(check.as_ref()));
        Ok(answer.unwrap_or_default().into_bytes())
    })
}

/// A request's head, and the bytes that came after it.
async fn read_head(client: &mut TcpStream) -> io::Result<(Vec<u8>, Vec<u8>)> {
    let mut head = Vec::with_capacity(1024);
    while head.len() < MAX_HEAD_BYTES && client.read_buf(&mut head).await? > 0 {
        if let Some(end) = head.windows(4).position(|window| window == b"\r\n\r\n") {
            let rest = head.split_off(end + 4);
            return Ok((head, rest));
        }
    }
    Err(io::ErrorKind::InvalidData.into())
}

fn parse(head: &[u8]) -> Option<Request> {
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(head).ok()?;
    let method = request.method?;
    let url = request.path?.parse::<Uri>().ok()?;
    let host = url.host()?.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
    let is_name = (1..=253).contains(&host.len())
        && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:".contains(&byte));
    let mut credentials = None;
    let mut passed = b"Connection: close\r\n".to_vec();
    for header in request.headers.iter() {
        match header.name.to_ascii_lowercase().as_str() {
            "proxy-authorization" => {
                credentials = STANDARD
                    .decode(header.value.get("Basic ".len()..)?)
                    .ok()
                    .and_then(|it| String::from_utf8(it).ok())
            }
            "host" | "connection" | "proxy-connection" | "keep-alive" => {}
            _ => passed.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat()),
        }
    }
    match (method, url.scheme_str()) {
        ("CONNECT", None) if is_name => {
            Some(Request { host, port: url.port_u16()?, credentials, plain: None })
        }
        (_, Some("http")) if is_name => Some(Request {
            host,
            port: url.port_u16().unwrap_or(80),
            credentials,
            plain: Some((method.to_owned(), url, passed)),
        }),
        _ => None,
    }
}

/// If an address is this machine's or on its link, the form in which policy knows it as such.
fn local_form(address: IpAddr) -> Option<IpAddr> {
    match address.to_canonical() {
        IpAddr::V4(address) if address.is_link_local() || address.is_loopback() => Some(address.into()),
        IpAddr::V6(address) if address.is_unicast_link_local() || address.is_loopback() => {
            Some(address.into())
        }
        // Only an address of this machine can be bound.
        address => std::net::UdpSocket::bind((address, 0)).ok().map(|_| std::net::Ipv4Addr::LOCALHOST.into()),
    }
}
