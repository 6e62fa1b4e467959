//! The scripted server over HTTP, with an authorisation server that offers a device code and rotates refresh tokens.

use axum::Router;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::Mcp;

#[derive(Default)]
pub(super) struct Login {
    /// The number of the only tokens that are good.
    generation: u32,
    is_expired: bool,
    is_approved: bool,
}

fn document(status: StatusCode, body: &Value) -> Response {
    (status, [("content-type", "application/json")], body.to_string()).into_response()
}

impl Mcp {
    /// Its URL for HTTP.
    pub fn url(&self) -> String {
        format!("{}/mcp", self.origin())
    }

    fn origin(&self) -> String {
        format!("http://127.0.0.1:{}", self.ports[2])
    }

    /// As if the user had typed the code.
    pub fn approve_device(&self) {
        self.state.lock().unwrap().login.is_approved = true;
    }

    /// Refuses the access token until it has been refreshed.
    pub fn expire_token(&self) {
        self.state.lock().unwrap().login.is_expired = true;
    }

    pub(super) fn router(&self) -> Router {
        let this = self.clone();
        Router::new().fallback(async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            match uri.path() {
                "/mcp" => this.guarded(&method, &headers, &body),
                path => this.authorise(path, &body),
            }
        })
    }

    fn guarded(&self, method: &Method, headers: &HeaderMap, body: &str) -> Response {
        let Login { generation, is_expired, .. } = self.state.lock().unwrap().login;
        if is_expired
            || headers
                .get("authorization")
                .is_none_or(|it| *it != format!("Bearer access-token-{generation}"))
        {
            let challenge = format!("Bearer resource_metadata=\"{}/resource\"", self.origin());
            return (StatusCode::UNAUTHORIZED, [("www-authenticate", challenge)]).into_response();
        }
        match self.answer(body).unwrap_or_default().last() {
            _ if method != Method::POST => StatusCode::METHOD_NOT_ALLOWED.into_response(),
            Some(reply) => document(StatusCode::OK, reply),
            None => StatusCode::ACCEPTED.into_response(),
        }
    }

    fn authorise(&self, path: &str, body: &str) -> Response {
        let (origin, login) = (self.origin(), &mut self.state.lock().unwrap().login);
        let has = |pair: &str| body.split('&').any(|it| it == pair);
        let is_granted = (has("device_code=secret") && login.is_approved)
            || has(&format!("refresh_token=refresh-{}", login.generation));
        let body = match path {
            "/resource" => json!({"resource": self.url(), "authorization_servers": [origin]}),
            "/.well-known/oauth-authorization-server" => json!({
                "issuer": origin, "authorization_endpoint": format!("{origin}/authorize"),
                "token_endpoint": format!("{origin}/token"), "registration_endpoint": format!("{origin}/register"),
                "device_authorization_endpoint": format!("{origin}/device"),
            }),
            "/register" => json!({"client_id": "client", "redirect_uris": []}),
            "/device" => {
                json!({"device_code": "secret", "user_code": "WXYZ-1234", "verification_uri": format!("{origin}/code"), "interval": 1})
            }
            "/token" if is_granted && has("client_id=client") => {
                (login.generation, login.is_expired) = (login.generation + 1, false);
                let [access, refresh] =
                    ["access-token", "refresh"].map(|it| format!("{it}-{}", login.generation));
                json!({"access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expires_in": 3600})
            }
            "/token" => {
                let error = if has("device_code=secret") { "authorization_pending" } else { "invalid_grant" };
                return document(StatusCode::BAD_REQUEST, &json!({"error": error}));
            }
            _ => return StatusCode::NOT_FOUND.into_response(),
        };
        document(StatusCode::OK, &body)
    }
}
