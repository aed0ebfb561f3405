//! What the operator reads when the settings are wrong.

use zf_test_s3::{ACCESS_KEY, S3, SECRET_KEY};

use crate::mock::{Mock, refusal, reply};
use crate::support::*;

#[tokio::test]
async fn wrong_credentials_and_buckets_are_named() {
    let endpoint = S3::start().endpoint();
    let settings = aws(&endpoint.url());
    for (url, settings, expected) in [
        ("s3://bucket", settings.replace(SECRET_KEY, "Qz7"), "the secret key is wrong"),
        ("s3://bucket", settings.replace(ACCESS_KEY, "Qz7"), "HTTP 403"),
        ("s3://other", settings, "there is no such bucket"),
    ] {
        let bucket = connect(url, &settings).unwrap();
        assert_says(soon(bucket.probe("u")).await.unwrap_err(), expected);
        assert_says(read(&bucket, "a").await.unwrap_err(), expected);
    }
}

#[tokio::test]
async fn refusals_become_plain_lines() {
    let region = "<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region></Error>";
    for (reply, expected) in [
        (refusal(403, "InvalidAccessKeyId"), "does not know the access key"),
        (refusal(403, "RequestTimeTooSkewed"), "clock"),
        (refusal(400, "InvalidStorageClass"), "storage.storage_class"),
        (refusal(400, "SomethingNew"), "refused the request (HTTP 400 SomethingNew)"),
        (reply(400, "", region), "set region = \"eu-west-1\""),
        (reply(301, "", ""), "in another region"),
        (reply(404, "", "<html>\nQz7</html>"), "does not answer as an object store"),
    ] {
        let mock = Mock::start([reply]).await;
        let bucket = bucket_at(&mock.url.replace("//", "//user:Qz7@"), "");
        assert_says(soon(bucket.probe("u")).await.unwrap_err(), expected);
    }
}

#[test]
fn unusable_settings_are_named_with_their_place() {
    // Nothing is sent, so the port need not be ours.
    let good = aws("http://127.0.0.1:1");
    for (settings, expected) in [
        (good.replace("allow_http", "#"), "line 9, column 1: aws.endpoint is plain http, which needs allow_http"),
        (aws("127.0.0.1:1"), "aws.endpoint must be a URL"),
        (aws("localhost:1"), "aws.endpoint must be a URL"),
        (aws(""), "aws.endpoint must be a URL"),
        (good.clone() + "session_token = \"Qz7\\n\"", "line 13, column 1: aws.session_token contains a line break"),
        (good.clone() + "unsigned_payload = 'Qz7'", "aws.unsigned_payload is not a valid boolean"),
        (good.clone() + "timeout = 'Qz7'", "aws.timeout is not a valid duration"),
        (good.clone() + "conditional_put = 'redis://:Qz7@/x'", "aws.conditional_put is not a Redis URL"),
    ] {
        assert_says(connect("s3://bucket", &settings).unwrap_err(), expected);
    }
    for (url, settings, expected) in [
        ("gs://b", "[gcp]\nservice_account = '/absent/Qz7'", "gcp.service_account names a file that cannot be read"),
        ("gs://b", "[gcp]\nservice_account_key = '\"Qz7\"'", "[gcp]"),
        ("azure://c", "[azure]\naccount_name = 'a'\naccount_key = 'Qz7!'", "[azure]"),
    ] {
        assert_says(connect(url, settings).unwrap_err(), expected);
    }
}
