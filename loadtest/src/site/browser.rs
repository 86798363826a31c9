//! Uses the console as a browser without scripts would.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use reqwest::{
    Client, ClientBuilder, RequestBuilder, Url,
    header::{COOKIE, HeaderMap, LOCATION, SET_COOKIE},
    redirect::Policy,
};

use super::Site;

#[derive(Clone)]
pub struct Browser {
    http: Client,
    base: Url,
    pub cookies: BTreeMap<String, String>,
}

#[derive(Debug)]
pub struct Shown {
    pub status: u16,
    pub headers: HeaderMap,
    pub html: String,
}

impl Browser {
    pub fn new(http: ClientBuilder, base: &str) -> Result<Self> {
        let http = http.redirect(Policy::none()).build()?;
        Ok(Self { http, base: base.parse()?, cookies: BTreeMap::new() })
    }

    /// At the site's own console. A project is for a Cell role.
    pub async fn logged_in(site: &Site, realm: &str, role: &str, project: &str) -> Result<Self> {
        let mut browser = Self::new(site.https()?, &site.manifest.console)?;
        let callback =
            browser.visit_provider(&format!("/login?realm={realm}"), role, project).await?;
        let arrival = browser.get(&callback).await?;
        ensure!(arrival.status == 303, "cannot log in: {}", arrival.html);
        Ok(browser)
    }

    /// Begins a login at `path`, and gives the URL that the provider sends the browser back to.
    pub async fn visit_provider(
        &mut self,
        path: &str,
        role: &str,
        project: &str,
    ) -> Result<String> {
        let leaving = self.get(path).await?;
        let provider = leaving
            .attributes("content")
            .find_map(|it| Some(it.strip_prefix("0;url=")?.to_owned()));
        let person = [("username", role), ("role", role), ("project_id", project)];
        let back = self.http.post(provider.context("the page leads to no provider")?).form(&person);
        Ok(back.send().await?.headers().get(LOCATION).context("no way back")?.to_str()?.to_owned())
    }

    pub async fn get(&mut self, path: &str) -> Result<Shown> {
        self.send(path, |http, url| http.get(url)).await
    }

    pub async fn post(&mut self, path: &str, form: &[(&str, &str)]) -> Result<Shown> {
        self.send(path, |http, url| http.post(url).form(form)).await
    }

    pub async fn send(
        &mut self,
        path: &str,
        build: impl FnOnce(&Client, Url) -> RequestBuilder,
    ) -> Result<Shown> {
        let cookies =
            Vec::from_iter(self.cookies.iter().map(|(name, value)| format!("{name}={value}")));
        let reply = build(&self.http, self.base.join(path)?)
            .header(COOKIE, cookies.join("; "))
            .send()
            .await?;
        for line in reply.headers().get_all(SET_COOKIE) {
            let pair = line.to_str()?.split(';').next().and_then(|pair| pair.split_once('='));
            match pair.context("a cookie has no name")? {
                (name, "") => self.cookies.remove(name),
                (name, value) => self.cookies.insert(name.into(), value.into()),
            };
        }
        let (status, headers) = (reply.status().as_u16(), reply.headers().clone());
        Ok(Shown { status, headers, html: reply.text().await? })
    }
}

impl Shown {
    /// Empty if there is none.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// The value of each attribute of this name.
    pub fn attributes(&self, name: &str) -> impl Iterator<Item = String> {
        let values = Vec::from_iter(self.html.split(&format!(" {name}=\"")).skip(1));
        values.into_iter().filter_map(|rest| Some(rest.split_once('"')?.0.replace("&amp;", "&")))
    }

    /// The value of the first input of this name.
    pub fn input(&self, name: &str) -> Option<&str> {
        Some(self.html.split_once(&format!("name=\"{name}\" value=\""))?.1.split_once('"')?.0)
    }
}
