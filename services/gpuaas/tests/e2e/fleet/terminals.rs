use domain::Service;
use pki::{Credentials, Roots};
use proto::agent::v1::{
    AttachRequest, FetchReleaseRequest, RenewRequest, agent_service_client::AgentServiceClient,
};
use serde_json::{Value, json};
use tonic::Code;

use super::{because, column, of};
use crate::harness::{Site, Stack, text};

#[tokio::test]
async fn a_ticket_opens_one_terminal_for_one_user_until_access_ends() {
    let site = Site::shared().await;
    let tenant = site.onboard("typists", json!({})).await;
    let (node, other_node) =
        (tenant.active_node(json!({})).await, tenant.active_node(json!({})).await);
    let (owner, colleague) = (
        site.admin_token("typists", "owner").await,
        site.admin_token("typists", "colleague").await,
    );
    tenant.admin.await_agent(&node).await;

    let ticket = site.ticket(&owner, &node).await;
    assert_eq!(site.open_terminal(&colleague, &node, &ticket).await.err(), Some(403));
    assert_eq!(site.open_terminal(&owner, &other_node, &ticket).await.err(), Some(403));
    assert_eq!(site.open_terminal("no-token", &node, &ticket).await.err(), Some(401));
    let mut first = site.open_terminal(&owner, &node, &ticket).await.unwrap();
    assert_eq!(site.open_terminal(&owner, &node, &ticket).await.err(), Some(403));
    first.run("stty size", "30 100").await;
    first.enter("exit 3").await;
    assert_eq!((first.closed().await, first.exit_code), (1000, Some(3)));

    let (mut revoked, mut released) =
        (site.terminal(&colleague, &node).await, site.terminal(&owner, &node).await);
    let person = tenant.admin.items("/api/principals?subject=colleague").await.remove(0);
    tenant
        .admin
        .post(&format!("/api/principals/{}/disable", text(&person["principal_id"])), &json!({}))
        .await
        .expect(200);
    assert_eq!(revoked.closed().await, 4401);
    released.run("whoami", "ubuntu\r\n").await;
    tenant.admin.release(&node, json!({"drain": true})).await.expect(202);
    assert_eq!(released.closed().await, 4409);

    let closed = tenant.admin.await_audit("CloseTerminal", 3).await;
    // Only now, since refusals count too, and a terminal's opening is recorded before its end.
    let opened = tenant.admin.await_audit("OpenTerminal", 3).await;
    assert_eq!(
        opened
            .iter()
            .filter(|it| it["result"] == "OK" && it["target"]["node_id"] == node["node_id"])
            .count(),
        3
    );
    assert!(column(&closed, "actor_id").contains(&text(&person["principal_id"])));
    assert!(
        closed.iter().any(|entry| entry["details"]["cause"] == "the shell ended"),
        "{closed:?}"
    );
    assert!(
        !site.log("edge").contains(&ticket) && !site.log("baremetal-manager").contains(&ticket)
    );
    tenant.release(&other_node).await;
}

#[tokio::test]
async fn an_old_leases_release_certificate_and_ticket_do_nothing_to_the_next() {
    let stack = Stack::start(1, "").await;
    let (operator, tenant) = (stack.operator().await, stack.onboard("returning", json!({})).await);
    let (token, old) =
        (stack.admin_token("returning", "user").await, tenant.active_node(json!({})).await);
    tenant.admin.await_agent(&old).await;
    let ticket = stack.ticket(&token, &old).await;
    let state: Value = text(&stack.hardware(&old).await["agent_state"]).parse().unwrap();
    let credentials =
        Credentials::from_pem(text(&state["grant"]["certificate"]), text(&state["key"])).unwrap();
    let roots = Roots::from_pem(text(&state["grant"]["roots"])).unwrap();
    let address = stack.settings("baremetal-manager")["agents"]["listen"].take();
    let channel =
        pki::tls::channel(text(&address), Service::BaremetalManager, &roots, Some(&credentials));
    let mut agent = AgentServiceClient::new(channel.unwrap());
    let renewal = RenewRequest { signing_request: credentials.signing_request().unwrap() };
    agent.renew(renewal.clone()).await.unwrap();

    tenant.release(&old).await;
    operator.await_machine(&old, "AVAILABLE").await;
    // The same user of the same tenant, so that only the lease differs.
    let new = tenant.active_node(json!({})).await;
    assert_eq!(new["machine_id"], old["machine_id"]);
    let attached = tenant.admin.await_agent(&new).await;

    tenant.admin.release(&old, json!({})).await.expect(202);
    for action in ["power-off", "reinstall"] {
        tenant.admin.post(&of(&old, action), &json!({})).await.expect(409);
    }
    tenant.admin.post(&of(&old, "report"), &because("late")).await.expect(409);
    operator.post(&of(&old, "force-end"), &because("late")).await.expect(409);
    assert_eq!(stack.open_terminal(&token, &old, &ticket).await.err(), Some(409));
    assert_eq!(stack.open_terminal(&token, &new, &ticket).await.err(), Some(403));
    let refusals = [
        agent.renew(renewal).await.err(),
        agent.attach(futures::stream::pending::<AttachRequest>()).await.err(),
        agent.fetch_release(FetchReleaseRequest { version: "1".into() }).await.err(),
    ];
    assert_eq!(refusals.map(|refusal| refusal.unwrap().code()), [Code::PermissionDenied; 3]);

    assert_eq!(tenant.admin.get(&of(&new, "status")).await.expect(200), new);
    assert_eq!(tenant.admin.get(&of(&new, "agent")).await.expect(200), attached);
    assert_eq!(stack.hardware(&new).await["boots"], 1);
}
