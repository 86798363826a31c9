//! aiosmtpd takes our mail over STARTTLS, and Python's own parser reads it.

use std::fs;

use serde_json::{Value, json};

use crate::{
    daemon::{Daemon, Scratch},
    harness::{Stack, alerts::SUBSCRIBE, eventually, text},
    tools,
};

#[tokio::test]
async fn an_alert_arrives_as_mail_and_its_labels_add_no_header() {
    let mut scratch = Scratch::new();
    let port = scratch.port();
    let arguments = format!(
        "-m aiosmtpd -n -l 127.0.0.1:{port} --tlscert api.pem --tlskey api.key -c aiosmtpd.handlers.Mailbox mail"
    );
    let server = Daemon::start("python", &scratch, &arguments).await;
    server
        .ready(async || Ok(tokio::net::TcpStream::connect(("127.0.0.1", port)).await.map(drop)?))
        .await;
    let settings = format!(
        "[alert-relay.smtp]\nhost = '127.0.0.1'\nport = {port}\nca_file = {:?}\n\
         from = 'GPU cloud <alerts@cloud.example>'\ndomains = ['ops.example']",
        scratch.path("ca.pem"),
    );
    let stack = Stack::start(1, &settings).await;
    let operator = stack.operator().await;
    for (email, cause) in
        [("me@elsewhere.example", "domain"), ("a@ops.example\r\nBcc: b@ops.example", "one address")]
    {
        operator.post(SUBSCRIBE, &json!({"email": email})).await.refused(
            400,
            "INVALID_ARGUMENT",
            cause,
        );
    }
    assert_eq!(
        operator.post(SUBSCRIBE, &json!({"email": "night@ops.example"})).await.expect(201)["secret"],
        ""
    );

    let labels = json!({"alertname": "Hot\r\nBcc: spy@ops.example", "severity": "critical"});
    let summary = "91 °C\n\nX-Evil: 1\r\n.\r\n=?utf-8?q?=0AX-Evil:_2?=";
    stack
        .intake()
        .await
        .send(&[json!({"labels": labels, "annotations": {"summary": summary}})])
        .await
        .unwrap();
    let file = eventually("the mail", || async {
        fs::read_dir(scratch.path("mail/new")).ok()?.next()?.ok()
    })
    .await;

    let parse = "import email.policy, json, sys
mail = email.message_from_file(open(sys.argv[1]), policy=email.policy.default)
print(json.dumps({'headers': dict(mail.items()), 'body': mail.get_content()}))";
    let mail: Value = tools::run(tools::command("python").args(["-c", parse]).arg(file.path()))
        .await
        .succeeded()
        .parse()
        .unwrap();
    let headers = mail["headers"].as_object().unwrap();
    assert!(!headers.contains_key("Bcc") && !headers.contains_key("X-Evil"), "{headers:#?}");
    assert_eq!(headers["X-RcptTo"], "night@ops.example");
    let subject = text(&headers["Subject"]);
    assert!(
        subject.starts_with("[CRITICAL] Hot")
            && subject.contains("91 °C")
            && !subject.contains('\n'),
        "{subject:?}"
    );
    assert!(text(&mail["body"]).contains("io.gpuaas.alert.firing"));
}
