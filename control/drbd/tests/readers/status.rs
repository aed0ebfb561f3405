//! Saved status, as people hand it over.

use zf_drbd::{MAX_STATUS_BYTES, Protocol, ReadError, Resource, Role, Suspension};

use crate::{capture, copies};

fn read(text: &str, name: Option<&str>) -> Result<Resource, ReadError> {
    Resource::from_status(text.as_bytes(), name, Some(Protocol::C))
}

fn healthy() -> String {
    capture("utils-9.34/healthy-2.json")
}

#[test]
fn only_protocol_c_counts_a_peer() {
    for (protocol, expected) in [(None, 1), (Some(Protocol::A), 1), (Some(Protocol::B), 1), (Some(Protocol::C), 2)] {
        assert_eq!(copies(&Resource::from_status(healthy().as_bytes(), None, protocol).unwrap()), [expected]);
    }
}

#[test]
fn a_name_is_needed_only_among_several_resources() {
    let two = capture("utils-9.34/two-resources.json");
    assert_eq!(copies(&read(&two, Some("other")).unwrap()), [2]);
    assert!(read(&two, None).unwrap_err().to_string().contains("(other, r0)"));
    assert!(matches!(read(&two, Some("r1")), Err(ReadError::Down { .. })));
    assert!(matches!(read("[]", None), Err(ReadError::NoResource)));
}

#[test]
fn text_from_windows_is_read() {
    let text = format!("\u{feff}{}", healthy().replace('\n', "\r\n"));
    assert_eq!(read(&text, None).unwrap(), read(&healthy(), None).unwrap());
}

#[test]
fn unknown_words_are_never_good() {
    for (word, expected) in [("UpToDate", 0), ("Established", 1), ("Connected", 1)] {
        assert_eq!(copies(&read(&healthy().replace(word, "Splendid"), None).unwrap()), [expected], "{word}");
    }
    assert_eq!(read(&healthy().replace("Primary", "primary"), None).unwrap().role, Role::Unknown);
    let suspended = healthy().replace(r#""suspended": false"#, r#""suspended": true"#);
    assert_eq!(read(&suspended, None).unwrap().suspended, Some(Suspension::Unknown));
}

#[test]
fn a_peer_that_is_listed_twice_does_not_count_twice() {
    let text = capture("utils-9.34/healthy-3.json").replace(r#""peer-node-id": 2"#, r#""peer-node-id": 1"#);
    assert!(matches!(read(&text, None), Err(ReadError::Duplicate(_))));
}

#[test]
fn an_absurd_number_of_volumes_is_refused() {
    let more: String = (1..5000).map(|n| format!(r#"{{"volume":{n},"minor":{n},"disk-state":"Failed"}},"#)).collect();
    let text = healthy().replace(r#""devices": ["#, &format!(r#""devices": [{more}"#));
    assert!(matches!(read(&text, None), Err(ReadError::TooManyEntries)));
}

#[test]
fn damaged_text_is_an_error_or_adds_no_copy() {
    let text = capture("utils-9.22/peer-diskless.json");
    let text = text.trim_end();
    for at in 0..text.len() {
        assert!(matches!(read(&text[..at], None), Err(ReadError::Json { .. })), "cut at {at}");
        let garbled = format!("{}1{}", &text[..at], &text[at + 1..]);
        assert!(read(&garbled, None).iter().flat_map(copies).all(|count| count <= 1), "{garbled}");
    }
    assert!(matches!(read(&(healthy() + &" ".repeat(MAX_STATUS_BYTES)), None), Err(ReadError::TooLarge)));
}
