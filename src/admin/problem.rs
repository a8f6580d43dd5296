//! How the API says no: a status, and `{"error": "..."}`.

use axum::Json;
use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{IntoResponse, Response};

pub(super) struct Problem(pub StatusCode, pub String);

impl Problem {
    pub fn bad(reason: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, reason.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let challenge = [(WWW_AUTHENTICATE, r#"Basic realm="Tercet", charset="UTF-8""#)];
        let challenge = (self.0 == StatusCode::UNAUTHORIZED).then_some(challenge);
        (self.0, challenge, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}

macro_rules! from_rejections {
    ($($rejection:ty),*) => {$(
        impl From<$rejection> for Problem {
            fn from(rejection: $rejection) -> Self {
                Self(rejection.status(), rejection.body_text())
            }
        }
    )*};
}

from_rejections!(JsonRejection, PathRejection, QueryRejection);
