//! Confines a PromQL query to one tenant's series.
//!
//! Data enters a query only through its selectors, so each gets the fence's matchers beside its own.
//! What is sent on is printed from the tree: none of the caller's text reaches the server unparsed.

use domain::{Error, NodeId, Result, Scope, quoted};
use promql_parser::{
    label::Matcher,
    parser::{self, Expr, VectorSelector},
};

const MAX_BYTES: usize = 8 << 10;
/// Parsing, printing and dropping a tree all recurse, and a query can nest once for each byte.
pub const STACK_BYTES: usize = 64 << 20;

/// Label matchers that only the series within a scope pass.
pub struct Fence(Vec<Matcher>);

impl Fence {
    /// The `overrun` leases were still scraped after their end, and may hold another tenant's samples.
    pub fn new(scope: &Scope, overrun: &[NodeId]) -> Result<Self> {
        let tenant_id =
            scope.tenant_id().ok_or_else(|| Error::internal("a fence needs a tenant"))?;
        // Of the characters in an id, only the dot means anything here.
        let any_of = |ids: Vec<&str>| ids.join("|").replace('.', r"\\.");
        // The last keeps out the series ALERTS of rules that are not for the tenant.
        let mut matchers = format!(r#"tenant_id="{tenant_id}",audience!="operators""#);
        if let Some(project_ids) = scope.project_ids() {
            matchers += &format!(r#",project_id=~"{}""#, any_of(project_ids));
        }
        if !overrun.is_empty() {
            matchers +=
                &format!(r#",node_id!~"{}""#, any_of(overrun.iter().map(NodeId::as_str).collect()));
        }
        match parser::parse(&format!("{{{matchers}}}")) {
            Ok(Expr::VectorSelector(selector)) => Ok(Self(selector.matchers.matchers)),
            _ => Err(Error::internal("a fence is no selector")),
        }
    }

    /// `field` names the query in an error.
    pub fn confine(&self, field: &str, query: &str) -> Result<String> {
        if query.len() > MAX_BYTES {
            return Err(Error::invalid(field, format!("may have at most {MAX_BYTES} bytes")));
        }
        let refuse =
            |problem: String| Error::invalid(field, problem.chars().take(300).collect::<String>());
        let mut tree = parser::parse(query).map_err(refuse)?;
        let mut selectors = 0;
        let fence = &mut |selector: &mut VectorSelector| {
            selector.matchers.matchers.extend_from_slice(&self.0);
            selectors += 1;
        };
        visit(&mut tree, fence).map_err(refuse)?;
        let confined = tree.to_string();

        // Should printing ever change a query's meaning, the query is refused.
        let mut verdicts = Vec::new();
        let check = &mut |selector: &mut VectorSelector| {
            verdicts.push(self.0.iter().all(|own| selector.matchers.matchers.contains(own)));
        };
        let reread = parser::parse(&confined).and_then(|mut tree| visit(&mut tree, check));
        if reread.is_ok() && verdicts == vec![true; selectors] {
            Ok(confined)
        } else {
            Err(refuse("cannot be confined to the tenant's series".into()))
        }
    }
}

/// Reaches every selector. The parser's own walk misses an aggregation's parameter.
fn visit(tree: &mut Expr, each: &mut impl FnMut(&mut VectorSelector)) -> Result<(), String> {
    let selector = match tree {
        Expr::VectorSelector(selector) => selector,
        Expr::MatrixSelector(range) => &mut range.vs,
        Expr::NumberLiteral(_) | Expr::StringLiteral(_) => return Ok(()),
        Expr::Unary(inner) => return visit(&mut inner.expr, each),
        Expr::Paren(inner) => return visit(&mut inner.expr, each),
        Expr::Subquery(inner) => return visit(&mut inner.expr, each),
        Expr::Binary(both) => {
            return visit(&mut both.lhs, each).and_then(|()| visit(&mut both.rhs, each));
        }
        Expr::Aggregate(it) => {
            return it.param.iter_mut().chain([&mut it.expr]).try_for_each(|it| visit(it, each));
        }
        // It reads series that no selector names.
        Expr::Call(call) if call.func.name == "info" => {
            return Err(format!("{} is not offered", quoted("info")));
        }
        Expr::Call(call) => return call.args.args.iter_mut().try_for_each(|it| visit(it, each)),
        Expr::Extension(_) => return Err("is not plain PromQL".into()),
    };
    if !selector.matchers.or_matchers.is_empty() {
        return Err("`or` within a selector is not PromQL".into());
    }
    each(selector);
    Ok(())
}
