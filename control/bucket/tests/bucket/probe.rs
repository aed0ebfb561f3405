//! The start-up probe, against stores that are whole, half there and absent-minded.

use std::time::{Duration, Instant};

use zf_test_s3::{Action, Condition, Hold, Method, Preconditions, Support};

use crate::support::*;

#[tokio::test]
async fn a_good_store_passes_and_is_left_as_it_was() {
    let (endpoint, bucket) = start();
    bucket.probe("u").await.unwrap();
    assert!(endpoint.s3().keys("").is_empty());
    assert!(endpoint.requests().iter().all(|request| request.key.starts_with("p/probe/")));
    connect("memory://", "").unwrap().probe("u").await.unwrap();
}

#[tokio::test]
async fn it_takes_five_round_trips() {
    let (endpoint, bucket) = start();
    let rounds = [2, 4, 2, 2, 2].map(|requests| (requests, Hold::new()));
    let mut holds = rounds.clone().into_iter().flat_map(|(requests, hold)| vec![hold; requests]);
    endpoint.set_hook(move |_| holds.next().map_or(Action::Refuse(400), Action::HoldBefore));
    let (outcome, ()) = tokio::join!(bucket.probe("u"), async {
        for (requests, hold) in rounds {
            until(|| hold.arrived() == requests).await;
            hold.release();
        }
    });
    outcome.unwrap();
    assert_eq!(endpoint.requests().len(), 12);
}

#[tokio::test]
async fn each_kind_of_missing_support_is_named() {
    for support in [Support::Ignored, Support::AlwaysFails, Support::NotImplemented] {
        for (preconditions, capability) in [
            (Preconditions { if_none_match: support, ..Default::default() }, "does not support create-if-absent"),
            (Preconditions { if_match: support, ..Default::default() }, "does not support update-if-match"),
        ] {
            let ((endpoint, bucket), start) = (start(), Instant::now());
            endpoint.set_preconditions(preconditions);
            let message = assert_says(soon(bucket.probe("u")).await.unwrap_err(), capability);
            assert!(message.contains("redis://") && start.elapsed() < Duration::from_secs(5), "{message}");
            assert!(endpoint.s3().keys("").is_empty());
        }
    }
}

#[tokio::test]
async fn a_condition_that_is_called_a_bad_request_is_missing_too() {
    let (endpoint, bucket) = start();
    endpoint.always(|request| matches!(request.condition, Some(Condition::Matches(_))), Action::Refuse(400));
    assert_says(bucket.probe("u").await.unwrap_err(), "does not support update-if-match");
}

#[tokio::test]
async fn a_refused_write_must_change_nothing() {
    let (endpoint, bucket) = start();
    let s3 = endpoint.s3().clone();
    endpoint.set_hook(move |request| {
        if request.condition == Some(Condition::Absent) && s3.get(&request.key).is_some() {
            s3.put(&request.key, "damaged");
        }
        Action::Serve
    });
    assert_says(bucket.probe("u").await.unwrap_err(), "a refused write changed the object");
}

#[tokio::test]
async fn reads_listings_and_deletes_are_checked() {
    let (endpoint, bucket) = start();
    endpoint.always(|request| request.range.is_some(), Action::Refuse(501));
    assert_says(bucket.probe("a").await.unwrap_err(), "a ranged read failed");
    endpoint.always(is(Method::List), Action::Refuse(403));
    assert_says(bucket.probe("b").await.unwrap_err(), "a listing failed");
    endpoint.always(is(Method::Delete), Action::Refuse(403));
    assert_says(bucket.probe("c").await.unwrap_err(), "a delete failed");
    endpoint.always(is(Method::Delete), Action::Refuse(501));
    assert_says(bucket.probe("d").await.unwrap_err(), "disable_bulk_delete");
    // To a delete, 404 means done.
    endpoint.always(is(Method::Delete), Action::Refuse(404));
    let single = bucket_at(&endpoint.url(), "disable_bulk_delete = 'true'");
    assert_says(single.probe("e").await.unwrap_err(), "a deleted object could still be read");
}

#[tokio::test]
async fn disabled_conditions_are_called_so() {
    let (endpoint, _) = start();
    let bucket = bucket_at(&endpoint.url(), "conditional_put = 'disabled'");
    assert_says(bucket.probe("u").await.unwrap_err(), "conditional_put is \"disabled\"");
}

#[tokio::test]
async fn no_single_dropped_request_fails_it() {
    let (endpoint, bucket) = start();
    for action in [Action::Disconnect, Action::LoseReply, Action::Refuse(503)] {
        for nth in 0..12 {
            let mut count = 0..;
            endpoint.once(move |_| count.next() == Some(nth), action.clone());
            soon(bucket.probe("u")).await.unwrap_or_else(|error| panic!("{action:?} at {nth}: {error}"));
            assert!(endpoint.s3().keys("").is_empty());
        }
    }
}
