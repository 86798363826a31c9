use domain::{Code, Error, QuotaBreach};
use strum::VariantArray;
use tonic::Status;

/// Through the headers that a gRPC reply carries.
fn over_the_wire(error: Error) -> Error {
    let response = Status::from(error).into_http::<()>();
    Status::from_header_map(response.headers()).unwrap().into()
}

#[test]
fn every_code_keeps_its_meaning_between_services() {
    let table = [
        ("INVALID_ARGUMENT", 400, false),
        ("TOO_LARGE", 413, false),
        ("UNAUTHENTICATED", 401, false),
        ("FORBIDDEN", 403, false),
        ("NOT_FOUND", 404, false),
        ("CONFLICT", 409, false),
        ("NO_CAPACITY", 409, false),
        ("IDEMPOTENCY_KEY_REUSED", 409, false),
        ("IN_PROGRESS", 409, true),
        ("QUOTA_EXCEEDED", 422, false),
        ("RATE_LIMITED", 429, true),
        ("UNAVAILABLE", 503, true),
        ("INTERNAL", 500, true),
    ];
    assert_eq!(table.len(), Code::VARIANTS.len());
    for (name, status, transient) in table {
        let detail = "naïve \"text\", 100%41 intact";
        let error = over_the_wire(Error::new(name.parse().unwrap(), detail));
        assert_eq!((&*error.code.to_string(), &*error.detail), (name, detail));
        assert_eq!((error.code.http_status(), error.is_transient()), (status, transient), "{name}");
    }
}

#[test]
fn a_quota_breach_keeps_its_numbers() {
    let breach = QuotaBreach { resource: "gpus".into(), limit: 16, used: 8, requested: 24 };
    let error = over_the_wire(Error::quota_exceeded(breach.clone()));
    assert_eq!((error.code, error.quota), (Code::QuotaExceeded, Some(Box::new(breach))));
}

#[test]
fn a_cause_reaches_the_log_but_not_the_caller() {
    for error in [Error::internal("hunter2"), Error::unavailable("down").caused_by("hunter2")] {
        assert!(domain::chain(&error).ends_with(": hunter2"));
        assert!(!format!("{:?}", over_the_wire(error)).contains("hunter2"));
    }
}

#[test]
fn a_status_from_the_transport_is_never_the_callers_fault() {
    for (status, code) in [
        (Status::unavailable("tcp connect error"), Code::Unavailable),
        (Status::deadline_exceeded("tcp timeout"), Code::Unavailable),
        (Status::permission_denied("tcp proxy said no"), Code::Unavailable),
        (Status::unimplemented("tcp went to an older version"), Code::Internal),
    ] {
        let error = Error::from(status);
        assert!(error.code == code && !error.detail.contains("tcp"), "{error:?}");
    }
}
