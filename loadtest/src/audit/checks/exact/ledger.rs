//! The books balance, and hold each payment and each month once.

use rust_decimal::Decimal;

use crate::audit::{
    Evidence,
    checks::Findings,
    ids::TenantId,
    journal::{Closing, Payment},
    ledger::{Entry, Ledger},
};

pub fn check(Evidence { journal, views, .. }: &Evidence, found: &mut Findings) {
    for (tenant, account) in &views.accounts {
        let ledger = &account.ledger;
        adds_up(tenant, ledger, found);

        for Payment { reference, amount, .. } in
            journal.payments.iter().filter(|it| it.tenant_id == *tenant)
        {
            let posted = ledger.entries.iter().filter(|entry| entry.reference == *reference);
            let posted: Vec<_> = posted.map(|entry| entry.amount).collect();
            if posted != [*amount] {
                found.add(format!("{posted:?} are posted for {tenant}'s {reference} of {amount}"));
            }
        }
        for Closing { statement, committed } in
            journal.closings.iter().filter(|it| it.statement.tenant_id == *tenant)
        {
            let period = &statement.period;
            let kept: Vec<_> = ledger.statements.iter().filter(|it| it.period == *period).collect();
            if kept != [statement] {
                found.add(format!(
                    "{tenant}'s {period} was closed as {statement:?}, and is {kept:?}"
                ));
            }
            let billed = debt(ledger, |it| it.period == *period && it.kind == "UNUSED_COMMITMENT");
            if billed != *committed {
                found.add(format!(
                    "{tenant}'s {period} should cost {committed}, and costs {billed}"
                ));
            }
        }
    }
}

fn adds_up(tenant: &TenantId, ledger: &Ledger, found: &mut Findings) {
    for entry in &ledger.entries {
        let net: Decimal = entry.postings.iter().map(|posting| posting.amount).sum();
        let owed = entry.postings.iter().find(|posting| posting.account == "RECEIVABLE");
        if !net.is_zero() || owed.map(|posting| posting.amount) != Some(entry.amount) {
            found.add(format!("{tenant}'s {entry:?} does not balance"));
        }
    }
    let derived = -debt(ledger, |_| true);
    if derived != ledger.balance {
        found.add(format!(
            "{tenant}'s balance is {}, and its entries make {derived}",
            ledger.balance
        ));
    }
    let mut balance = Decimal::ZERO;
    for statement in &ledger.statements {
        let closing = balance - debt(ledger, |entry| entry.period == statement.period);
        if (statement.opening_balance, statement.closing_balance) != (balance, closing) {
            found.add(format!("{statement:?} does not follow from the entries"));
        }
        balance = closing;
    }
}

fn debt(ledger: &Ledger, counts: impl Fn(&Entry) -> bool) -> Decimal {
    ledger.entries.iter().filter(|entry| counts(entry)).map(|entry| entry.amount).sum()
}
