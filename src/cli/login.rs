//! The user that a command logs in as, and where its password comes from.

use std::io::{self, IsTerminal};
use std::sync::OnceLock;

#[derive(clap::Args)]
pub struct Login {
    /// The user to log in as [default: TERCET_USER]. The password is TERCET_PASSWORD, or is asked for
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    #[arg(skip)]
    password: OnceLock<Option<String>>,
}

impl Login {
    pub fn user(&self) -> Option<String> {
        self.user.clone().or_else(|| std::env::var("TERCET_USER").ok()).filter(|it| !it.is_empty())
    }

    /// It is asked for once, and only of a terminal.
    pub fn password(&self) -> Option<&str> {
        let find = || {
            let user = self.user()?;
            let ask = || rpassword::prompt_password(format!("Password of {user:?}: ")).ok();
            let password = std::env::var("TERCET_PASSWORD")
                .ok()
                .or_else(|| io::stdin().is_terminal().then(ask)?);
            password.filter(|it| !it.is_empty())
        };
        self.password.get_or_init(find).as_deref()
    }
}
