//! Events that ran out of retries, and sending them again.

use maud::html;
use proto::relay::v1::*;

use crate::{
    reply::{Page, Reply},
    trouble::Result,
    ui::*,
    visit::Visit,
};

pub async fn list(visit: Visit) -> Result<Reply> {
    let request = ListDeadLettersRequest {
        tenant_id: visit.tenant(),
        page_size: PAGE_SIZE,
        page_token: visit.fields.text(PAGE),
        ..Default::default()
    };
    let ListDeadLettersResponse { items, next_page_token } = visit.get(request).await?;
    let row = |letter: &DeadLetter| {
        html! {
            tr id=(letter.delivery_id) {
                td { span.mono { (letter.r#type) } small.mono title=(letter.resource_id) { (short(&letter.resource_id)) } }
                td { (text(&letter.tenant_id)) }
                td { @if letter.subscription_id.is_empty() { "The portal" } @else {
                    "Subscription " span.mono title=(letter.subscription_id) { (short(&letter.subscription_id)) }
                } }
                td.number { (letter.attempts) }
                td.wide { (text(&letter.last_error)) }
                td { (ago(letter.created_at)) }
                td { (post_button(&visit, "Replay", format!("{}/{}/replay", visit.path, letter.delivery_id))) }
            }
        }
    };
    let page = Page::new("Dead letters").lead("Events that ran out of retries. They are sent again by themselves once their endpoint answers.");
    page.actions(link_button(
        !items.is_empty(),
        "primary",
        "Replay all",
        visit.at("/dead-letters/replay"),
    ))
    .live(5)
    .show(html! {
        (table(
            &["Event", "Tenant", "For", "#Attempts", "Last error", "Since", "Action"],
            items.iter().map(row),
            empty("No dead letters", "Every event has arrived, or is still being tried."),
        ))
        (pager(&visit.fields, &next_page_token))
    })
}

pub async fn replay(visit: Visit) -> Result<Reply> {
    replayed(&visit, visit.send(ReplayDeadLetterRequest { delivery_id: visit.param("id") }).await?)
}

pub async fn replay_all(visit: Visit) -> Result<Reply> {
    visit.require(domain::Permission::DeliveriesManage)?;
    let page = Page::new("Replay all").under("Dead letters", visit.at("/dead-letters"));
    let page = page.lead("Each is sent again in its order, under the same event id. What fails again comes back to the list.");
    let request = ReplayDeadLettersRequest { tenant_id: visit.tenant(), ..Default::default() };
    Form::new(page, "Replay all", html! {})
        .run(&visit, async { replayed(&visit, visit.send(request).await?) })
        .await
}

fn replayed(visit: &Visit, Replay { replayed }: Replay) -> Result<Reply> {
    Reply::done(
        visit.at("/dead-letters"),
        format!("Sending {} again.", count(replayed as usize, "letter")),
    )
}
