//! One suite for folders and buckets, and what a bucket does when things go wrong.

use std::time::Duration;

use common::fault;
use storage::{Bytes, ListedFile, Store};
use testkit::minio::{Minio, SECRET_KEY};
use testkit::proxy::{Faults, Proxy};
use testkit::server::Server;

fn pattern(length: usize) -> Bytes {
    (0..length).map(|at| (at % 251) as u8).collect()
}

fn names(store: &Store, prefix: &str) -> Vec<String> {
    store.list(prefix).unwrap().into_iter().map(|entry| entry.name).collect()
}

fn conforms(store: &Store) {
    assert_eq!((store.get("absent").unwrap(), store.size("absent").unwrap()), (None, None));
    assert!(store.list("").unwrap().is_empty());
    store.delete("absent").unwrap();

    let odd = "a/b c/100% é+&=?#1";
    for (name, content) in [("a/z", "old"), ("a/z", "0123456789"), (odd, "odd"), ("ab", "")] {
        store.put(name, content.into()).unwrap();
        assert_eq!(store.get(name).unwrap().unwrap(), content);
    }
    assert_eq!(names(store, ""), [odd, "a/z", "ab"]);
    assert_eq!(names(store, "a"), [odd, "a/z"]);
    assert_eq!(store.list("a/b c/").unwrap(), [ListedFile { name: odd.into(), size: 3 }]);
    assert_eq!((store.size("a/z").unwrap(), store.size("a").unwrap(), store.get("a").unwrap()), (Some(10), None, None));

    assert_eq!(store.get_ranges("a/z", &[7..10, 0..2, 4..4]).unwrap().unwrap(), ["789", "01", ""]);
    for (name, range) in [("a/z", 5..11), ("a/z", 20..30), ("absent", 0..1)] {
        assert!(fault::is_refusal(&store.get_range(name, range).unwrap_err()));
    }

    let winners = std::thread::scope(|scope| {
        let rivals: Vec<_> =
            (0..6).map(|rival| scope.spawn(move || store.create("once", vec![rival].into()).unwrap())).collect();
        (0..).zip(rivals).filter_map(|(rival, thread)| thread.join().unwrap().then_some(rival)).collect::<Vec<u8>>()
    });
    assert_eq!(store.get("once").unwrap().unwrap(), winners);
    assert!(store.create("once", winners.into()).unwrap(), "a repeat of the winning write is a success");

    let large = pattern((17 << 20) + 5);
    store
        .put_parts("large", vec![large.slice(..9), large.slice(9..9), large.slice(9..8 << 20), large.slice(8 << 20..)])
        .unwrap();
    assert!(store.get("large").unwrap().unwrap() == large);

    names(store, "").iter().for_each(|name| store.delete(name).unwrap());
    assert!(store.list("").unwrap().is_empty());
}

#[test]
fn a_folder_conforms() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("new/store");
    let store = Store::open(root.to_str().unwrap()).unwrap();
    assert!(store.get("x").unwrap().is_none() && store.list("").unwrap().is_empty() && !root.exists());
    conforms(&store);
    assert_eq!(root.read_dir().unwrap().count(), 0);
}

#[test]
fn a_file_in_place_of_a_folder_is_refused_and_kept() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "mine").unwrap();
    let location = file.path().to_str().unwrap();
    assert!(fault::is_refusal(&Store::open(location).unwrap().create("x", "y".into()).unwrap_err()));
    assert_eq!(storage::read_file(location).unwrap(), "mine");
    assert!(fault::is_refusal(&storage::read_file(&format!("{location}.absent")).unwrap_err()));
}

#[test]
fn a_bucket_conforms_even_through_a_faulty_link() {
    let Some(minio) = Minio::start() else { return };
    conforms(&Store::open_with(&minio.url(""), minio.variables()).unwrap());
    let proxy = Proxy::start(minio.address(), Faults { unavailable: 0.15, cut: 0.2, ..Faults::default() });
    conforms(&Store::open_with(&minio.url("a folder/below"), minio.variables_via(proxy.address())).unwrap());
    assert!(proxy.faults_dealt().0 > 0 && proxy.faults_dealt().1 > 0);
}

#[test]
fn an_outage_is_waited_out_but_not_for_ever() {
    let Some(mut minio) = Minio::start() else { return };
    let store = Store::open_with(&minio.url("run"), minio.variables()).unwrap();
    store.put("file", "kept".into()).unwrap();
    minio.stop();
    let error = store.with_patience(Duration::from_millis(200)).get("file").unwrap_err();
    assert!(!fault::is_refusal(&error) && error.to_string().contains("s3://faces/run/file"), "{error:#}");
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| store.get("file"));
        minio.restart();
        assert_eq!(reader.join().unwrap().unwrap().unwrap(), "kept");
    });
}

#[test]
fn wrong_settings_are_refused_without_retries_or_secrets() {
    let Some(minio) = Minio::start() else { return };
    let proxy = Proxy::start(minio.address(), Faults::default());
    for (location, name, value, expected) in [
        ("s3://faces/x", "AWS_SECRET_ACCESS_KEY", "hunter2", "SignatureDoesNotMatch"),
        ("s3://faces/x", "AWS_ACCESS_KEY_ID", "hunter2", "InvalidAccessKeyId"),
        ("s3://faces/x", "AWS_SESSION_TOKEN", "hunter2", "credentials"),
        ("s3://absent/x", "UNUSED", "", "bucket does not exist"),
    ] {
        let variables = minio.variables_via(proxy.address()).into_iter().chain([(name.into(), value.into())]);
        let store = Store::open_with(location, variables).unwrap();
        let before = proxy.requests();
        for error in
            [store.get("f").unwrap_err(), store.list("").unwrap_err(), store.create("f", "x".into()).unwrap_err()]
        {
            let message = format!("{error:?}");
            assert!(fault::is_refusal(&error) && message.contains(expected) && message.contains(location), "{message}");
            assert!(!message.contains("hunter2") && !message.contains(SECRET_KEY), "{message}");
        }
        assert_eq!(proxy.requests() - before, 3);
    }
    let variables = minio.variables().into_iter().chain([("AWS_ENDPOINT_URL_S3".into(), minio.address().to_string())]);
    assert!(
        Store::open_with("s3://faces", variables).is_err_and(|error| error.to_string().contains("http://HOST:PORT"))
    );
    let variables = minio.variables().into_iter().chain([("AWS_ACCESS_KEY_ID".into(), "test\u{200b}key".into())]);
    assert!(
        Store::open_with("s3://faces", variables).is_err_and(|error| error.to_string().contains("not plain ASCII"))
    );
}

#[test]
fn an_aws_profile_gives_the_keys() {
    let Some(minio) = Minio::start() else { return };
    let home = tempfile::tempdir().unwrap();
    let files = Store::open(home.path().to_str().unwrap()).unwrap();
    let keys = "\u{feff}[lab]\r\n# mine\r\naws_access_key_id = testkey\r\nAWS_SECRET_ACCESS_KEY=testsecret \r\n\r\n\
                [default]\r\naws_access_key_id=other\r\naws_secret_access_key=other\r\n";
    files.put(".aws/credentials", keys.into()).unwrap();
    let open = |profile: &str| {
        let endpoint = format!("http://{}", minio.address());
        // Should the profile be overlooked, the client's last resort stays on loopback.
        let variables = [
            ("HOME", files.location()),
            ("AWS_PROFILE", profile),
            ("AWS_ENDPOINT_URL", &endpoint),
            ("AWS_METADATA_ENDPOINT", &endpoint),
        ];
        Store::open_with(&minio.url(""), variables.map(|(name, value)| (name.into(), value.into())))
    };
    assert!(open("lab").unwrap().create("file", "x".into()).unwrap());
    assert!(open("").unwrap().get("file").unwrap_err().to_string().contains("InvalidAccessKeyId"));
    assert!(open("absent").is_err_and(|error| fault::is_refusal(&error)));
}

/// A home folder with this `~/.aws/config`, and a way to open the bucket there under a profile.
struct AwsHome {
    folder: tempfile::TempDir,
    endpoint: String,
}

impl AwsHome {
    fn new(endpoint: String, config: &str) -> AwsHome {
        let home = AwsHome { folder: tempfile::tempdir().unwrap(), endpoint };
        home.write(".aws/config", config);
        home
    }

    fn write(&self, name: &str, text: &str) {
        Store::open(self.folder.path().to_str().unwrap()).unwrap().put(name, text.to_owned().into()).unwrap();
    }

    /// Every service that the client could ask is on loopback.
    fn open(&self, profile: &str) -> anyhow::Result<Store> {
        let variables = [
            ("HOME", self.folder.path().to_str().unwrap()),
            ("AWS_PROFILE", profile),
            ("AWS_ENDPOINT_URL", &self.endpoint),
            ("AWS_SSO_ENDPOINT", &format!("{}/sso", self.endpoint)),
            ("AWS_METADATA_ENDPOINT", &self.endpoint),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ];
        Store::open_with("s3://faces/run", variables.map(|(name, value)| (name.into(), value.into())))
    }

    fn refusal(&self, profile: &str) -> String {
        let error = self.open(profile).and_then(|store| store.get("file")).unwrap_err();
        assert!(fault::is_refusal(&error), "{error:?}");
        format!("{error:?}")
    }
}

const ROLE: &str = "role_arn = arn:aws:iam::123456789012:role/trainer";

#[test]
fn an_assumed_role_reads_and_writes_through_minios_sts() {
    let Some(minio) = Minio::start() else { return };
    let proxy = Proxy::start(minio.address(), Faults::default());
    let config = format!(
        "[profile me]\naws_access_key_id = testkey\naws_secret_access_key = testsecret\n\
         [profile role]\n{ROLE}\nsource_profile = me\n\
         [profile wrong]\n{ROLE}\nsource_profile = wrong\naws_access_key_id = testkey\naws_secret_access_key = no\n"
    );
    let home = AwsHome::new(format!("http://{}", proxy.address()), &config);
    let store = home.open("role").unwrap();
    store.put("file", "content".into()).unwrap();
    assert_eq!(store.get("file").unwrap().unwrap(), "content");
    assert_eq!(proxy.requests(), 3, "the role is assumed once");

    let message = home.refusal("wrong");
    assert!(message.contains("credentials service answered"), "{message}");
}

#[test]
fn single_sign_on_leads_to_a_role_whose_keys_are_renewed() {
    let sso_keys = r#"{"roleCredentials":
        {"accessKeyId":"FROMSSO","secretAccessKey":"s","sessionToken":"t","expiration":32503680000000}}"#;
    // The first keys of the role have a minute left, which is too little to keep them.
    let mut expiry = [Duration::from_secs(60), Duration::from_secs(3600)].into_iter();
    let server = Server::start(move |request| {
        let body = if request.starts_with("GET /sso") {
            sso_keys.to_owned()
        } else if request.contains("/sts/aws4_request") {
            let expiry = (reqsign_core::time::Timestamp::now() + expiry.next().unwrap()).format_rfc3339_zulu();
            format!(
                "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>FROMTHEASSUMEDROLE</AccessKeyId>\
                 <SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken><Expiration>{expiry}</Expiration>\
                 </Credentials></AssumeRoleResult></AssumeRoleResponse>"
            )
        } else {
            "content".to_owned()
        };
        ("200 OK\r\nETag: \"1\"\r\nLast-Modified: Mon, 01 Jan 2024 00:00:00 GMT".into(), body)
    });
    let config = format!(
        "[profile role]\n{ROLE}\nsource_profile = me\n\
         [profile me]\nsso_session = admin\nsso_account_id = 123456789012\nsso_role_name = Researcher\n\
         [sso-session admin]\nsso_region = us-east-1\nsso_start_url = https://company.invalid/start\n"
    );
    let home = AwsHome::new(server.url(), &config);
    assert!(home.refusal("role").contains("SSO token cache not found"));

    // `aws sso login` names this file by the SHA-1 of the session's name.
    let login = r#"{"accessToken": "signed-on", "expiresAt": "2999-01-01T00:00:00Z"}"#;
    home.write(".aws/sso/cache/d033e22ae348aeb5660fc2140aec35850c4da997.json", login);
    let store = home.open("role").unwrap();
    for _ in 0..3 {
        assert_eq!(store.get("file").unwrap().unwrap(), "content");
    }
    let count = |text| server.requests().iter().filter(|request| request.contains(text)).count();
    assert_eq!(count("x-amz-sso_bearer_token: signed-on"), 1);
    assert_eq!(count("Credential=FROMSSO/"), 2);
    assert_eq!(count("Credential=FROMTHEASSUMEDROLE/"), 3);
}

#[test]
fn a_profile_may_name_a_program_that_prints_the_keys() {
    let Some(minio) = Minio::start() else { return };
    let home = AwsHome::new(format!("http://{}", minio.address()), "");
    home.write("keys.json", r#"{"Version": 1, "AccessKeyId": "testkey", "SecretAccessKey": "testsecret"}"#);
    let keys = home.folder.path().join("keys.json");
    home.write(".aws/config", &format!("[default]\ncredential_process = cat \"{}\"\n", keys.display()));
    assert!(home.open("").unwrap().create("file", "x".into()).unwrap());
}

#[test]
fn profiles_that_cannot_log_in_are_refused_by_name() {
    let denial = "<ErrorResponse><Error><Code>AccessDenied</Code><Message>hunter2</Message></Error></ErrorResponse>";
    let server = Server::start(|_| ("403 Forbidden".into(), denial.into()));
    let config = format!(
        "[profile me]\naws_access_key_id = key\naws_secret_access_key = secret\n\
         [profile denied]\n{ROLE}\nsource_profile = me\n\
         [profile code]\n{ROLE}\nsource_profile = me\nmfa_serial = device\n\
         [profile circle]\n{ROLE}\nsource_profile = circle\n\
         [profile orphan]\n{ROLE}\nsource_profile = absent\n\
         [profile sourceless]\n{ROLE}\n"
    );
    let home = AwsHome::new(server.url(), &config);
    for (profile, cause) in [
        ("denied", "answered AccessDenied"),
        ("code", "mfa_serial"),
        ("circle", "leads back to itself"),
        ("orphan", "`absent` is missing"),
        ("sourceless", "needs either source_profile"),
    ] {
        let message = home.refusal(profile);
        assert!(message.contains(cause) && !message.contains("hunter2"), "{profile}: {message}");
    }
}

#[test]
fn googles_external_accounts_are_refused_by_name() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for kind in ["external_account", "external_account_authorized_user", "impersonated_service_account"] {
        std::fs::write(&file, format!(r#"{{"type": "{kind}"}}"#)).unwrap();
        let variables = [("GOOGLE_APPLICATION_CREDENTIALS".into(), file.path().display().to_string())];
        let error = Store::open_with("gs://faces", variables).err().unwrap();
        assert!(fault::is_refusal(&error) && error.to_string().contains(&format!("`{kind}` are not supported")));
    }
}

#[test]
fn azure_takes_a_connection_string_and_hides_its_signature() {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let connection = format!("AccountName=lab;SharedAccessSignature=sv=1&sig=hunter2;BlobEndpoint=http://{closed}/lab");
    let variables = [
        ("AZURE_STORAGE_CONNECTION_STRING".into(), connection),
        ("AZURE_MSI_ENDPOINT".into(), format!("http://{closed}")),
    ];
    let store = Store::open_with("az://faces/x", variables).unwrap();
    let message = format!("{:?}", store.with_patience(Duration::ZERO).get("file").unwrap_err());
    assert!(message.contains("refused") && !message.contains("hunter2"), "{message}");
}

#[test]
fn google_names_a_missing_key_file() {
    let variables = [("GOOGLE_APPLICATION_CREDENTIALS".into(), "/absent/key.json".into())];
    let error = Store::open_with("gs://faces", variables).err().unwrap();
    assert!(fault::is_refusal(&error) && error.to_string().contains("GOOGLE_APPLICATION_CREDENTIALS"), "{error}");
}

#[test]
fn a_listing_follows_links_and_shows_broken_ones() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path().to_str().unwrap()).unwrap();
    store.put("real/file", "x".into()).unwrap();
    for (target, link) in [("real", "linked"), ("absent", "broken"), ("..", "real/loop")] {
        std::os::unix::fs::symlink(target, folder.path().join(link)).unwrap();
    }
    assert_eq!(names(&store, ""), ["broken", "linked/file", "real/file"]);
    assert_eq!(store.get("broken").unwrap(), None);
}

#[test]
fn large_parts_are_stored_whole_whether_or_not_they_are_aligned() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let store = Store::open(folder.path().to_str().unwrap()).unwrap();
    let bytes = Bytes::from_iter((0..17_u32 << 20).map(|number| (number % 251) as u8));
    let aligned = bytes.slice(bytes.as_ptr().align_offset(storage::PAGE_BYTES)..bytes.len() - 5);
    for (head, large) in [(storage::PAGE_BYTES, aligned.clone()), (7, aligned.clone()), (0, aligned.slice(1..))] {
        let parts = vec![bytes.slice(..head), large, bytes.slice(..3)];
        store.put_parts("file", parts.clone()).unwrap();
        assert!(store.get("file").unwrap().unwrap() == parts.concat());
    }
}
