//! kubectl: the real one for a real API server, and otherwise the few commands that tasks use.

use anyhow::{Result, ensure};
use cluster_agent::{Api, Method};
use serde_json::Value;

use super::programs::{ADMIN_CONFIG, unknown};
use super::{real, text};
use crate::host::SimulatedHost;

impl SimulatedHost {
    pub(super) async fn kubectl(&self, words: &[&str], input: &str) -> Result<String> {
        let ["--kubeconfig", ADMIN_CONFIG, words @ ..] = words else { return unknown(words) };
        let client = self.administrator().await?;
        // No kubelet runs that could serve it.
        if let [
            "exec",
            "--namespace=slurm",
            "slurm-controller-0",
            "--container=slurmctld",
            "--",
            command @ ..,
        ] = words
        {
            return super::slurm::exec(&client, command).await;
        }
        if client.https.is_some() {
            let (program, home) = (
                real::program(&self.site, "kubectl").await?,
                real::home(&self.site, &client.cluster),
            );
            return real::run(&program, words, (&home, &[("KUBECONFIG", real::KUBECONFIG)]), input)
                .await;
        }
        let send = async |method, path: &str, body: &Value| {
            let reply = client.send(method, path, Some(body)).await?;
            if reply.status >= 300 {
                let status: Value = serde_json::from_str(&reply.body)?;
                anyhow::bail!(
                    "Error from server ({}): {}",
                    text(&status["reason"]),
                    text(&status["message"])
                );
            }
            Ok(reply.body)
        };
        match words {
            ["get", "--raw", path] => return send(Method::GET, path, &Value::Null).await,
            ["delete", "--raw", path] => return send(Method::DELETE, path, &Value::Null).await,
            ["create", "--raw", path, "-f", "-"] => {
                return send(Method::POST, path, &serde_json::from_str(input)?).await;
            }
            ["apply", "--server-side", "--force-conflicts", _, "-f", "-"] => {
                client.apply(&serde_json::from_str(input)?).await?
            }
            ["patch", "--patch", patch, "nodes", nodes @ ..] => {
                for node in nodes {
                    send(
                        Method::PATCH,
                        &format!("/api/v1/nodes/{node}"),
                        &serde_json::from_str(patch)?,
                    )
                    .await?;
                }
            }
            ["delete", "nodes", "--ignore-not-found", "--wait=false", nodes @ ..] => {
                ensure!(
                    !nodes.is_empty(),
                    "error: resource(s) were provided, but no name was specified"
                );
                for node in nodes {
                    client
                        .change(Method::DELETE, &format!("/api/v1/nodes/{node}"), &Value::Null)
                        .await?;
                }
            }
            // The simulated Helm keeps none.
            ["delete", "secrets", "--namespace", _, "--selector", _] => {}
            _ => return unknown(words),
        }
        Ok(String::new())
    }
}
