SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.agents (
    id bigint NOT NULL,
    problem_id bigint NOT NULL,
    name text,
    settings json NOT NULL,
    bounds_version bigint,
    revision bigint NOT NULL,
    draws bigint NOT NULL,
    episodes bigint NOT NULL,
    decisions bigint NOT NULL,
    learned bigint NOT NULL,
    pending bigint NOT NULL,
    late bigint NOT NULL,
    created_at double precision NOT NULL
);
CREATE SEQUENCE public.agents_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.agents_id_seq OWNED BY public.agents.id;
CREATE TABLE public.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.api_keys (
    id bigint NOT NULL,
    digest text NOT NULL,
    role text NOT NULL,
    problem text,
    label text NOT NULL,
    created_at double precision NOT NULL,
    revoked_at double precision
);
CREATE SEQUENCE public.api_keys_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.api_keys_id_seq OWNED BY public.api_keys.id;
CREATE TABLE public.bounds (
    problem_id bigint NOT NULL,
    version bigint NOT NULL,
    fingerprint text NOT NULL,
    dataset_names json NOT NULL,
    confidence double precision NOT NULL,
    conflict_count integer NOT NULL,
    served boolean NOT NULL,
    created_at double precision NOT NULL,
    lower_cells bytea NOT NULL,
    conflict_cells bytea NOT NULL
);
CREATE TABLE public.datasets (
    id bigint NOT NULL,
    problem_id bigint NOT NULL,
    name text NOT NULL,
    confounded boolean NOT NULL,
    rows bigint NOT NULL,
    uploads bigint NOT NULL,
    revision bigint NOT NULL,
    shrunk_revision bigint NOT NULL,
    created_at double precision NOT NULL
);
CREATE SEQUENCE public.datasets_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.datasets_id_seq OWNED BY public.datasets.id;
CREATE TABLE public.decisions (
    agent_id bigint NOT NULL,
    episode text NOT NULL,
    step integer NOT NULL,
    number bigint NOT NULL,
    observation integer NOT NULL,
    allowed text,
    action integer NOT NULL,
    source text NOT NULL,
    bounds_version bigint NOT NULL,
    decided_at double precision NOT NULL,
    deadline double precision,
    default_reward double precision,
    reward double precision,
    following integer,
    truncated boolean NOT NULL,
    reward_late boolean NOT NULL,
    following_late boolean NOT NULL,
    rewarded_at double precision,
    learned_at double precision,
    learned_reward double precision,
    learned_following integer
);
CREATE TABLE public.episodes (
    agent_id bigint NOT NULL,
    episode text NOT NULL,
    policy_id bigint NOT NULL,
    expires_at double precision NOT NULL,
    reward_window double precision,
    default_reward double precision
);
CREATE TABLE public.live_counts (
    agent_id bigint NOT NULL,
    kind integer NOT NULL,
    observation integer NOT NULL,
    action integer NOT NULL,
    outcome integer NOT NULL,
    weight double precision NOT NULL,
    revision bigint NOT NULL
);
CREATE TABLE public.log_chunks (
    part_id bigint NOT NULL,
    "position" integer NOT NULL,
    parquet bytea NOT NULL
);
CREATE TABLE public.log_counts (
    part_id bigint NOT NULL,
    cells bytea NOT NULL
);
CREATE TABLE public.log_parts (
    id bigint NOT NULL,
    upload_id bigint NOT NULL,
    dataset_id bigint,
    dataset_revision bigint,
    rows bigint NOT NULL
);
CREATE SEQUENCE public.log_parts_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.log_parts_id_seq OWNED BY public.log_parts.id;
CREATE TABLE public.masks (
    agent_id bigint NOT NULL,
    observation integer NOT NULL,
    slot integer NOT NULL,
    allowed text,
    seen bigint NOT NULL,
    revision bigint NOT NULL
);
CREATE TABLE public.policies (
    id bigint NOT NULL,
    agent_id bigint NOT NULL,
    observations integer NOT NULL,
    actions integer NOT NULL,
    source text NOT NULL,
    bounds_version bigint NOT NULL,
    ranking bytea NOT NULL
);
CREATE TABLE public.problems (
    id bigint NOT NULL,
    name text,
    horizon integer NOT NULL,
    reward_values json NOT NULL,
    reward_is_range boolean NOT NULL,
    observations json NOT NULL,
    actions json NOT NULL,
    revision bigint NOT NULL,
    last_bounds_version bigint NOT NULL,
    created_at double precision NOT NULL
);
CREATE SEQUENCE public.problems_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.problems_id_seq OWNED BY public.problems.id;
CREATE TABLE public.releases (
    agent_id bigint NOT NULL,
    bounds_version bigint NOT NULL,
    kind integer NOT NULL,
    observation integer NOT NULL,
    action integer NOT NULL,
    revision bigint NOT NULL
);
CREATE TABLE public.uploads (
    id bigint NOT NULL,
    problem_id bigint NOT NULL,
    state text NOT NULL,
    idempotency_key text,
    digest text NOT NULL,
    options json NOT NULL,
    format text NOT NULL,
    rows bigint NOT NULL,
    warnings json NOT NULL,
    dataset_names json NOT NULL,
    created_at double precision NOT NULL
);
CREATE SEQUENCE public.uploads_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.uploads_id_seq OWNED BY public.uploads.id;
ALTER TABLE ONLY public.agents ALTER COLUMN id SET DEFAULT nextval('public.agents_id_seq'::regclass);
ALTER TABLE ONLY public.api_keys ALTER COLUMN id SET DEFAULT nextval('public.api_keys_id_seq'::regclass);
ALTER TABLE ONLY public.datasets ALTER COLUMN id SET DEFAULT nextval('public.datasets_id_seq'::regclass);
ALTER TABLE ONLY public.log_parts ALTER COLUMN id SET DEFAULT nextval('public.log_parts_id_seq'::regclass);
ALTER TABLE ONLY public.problems ALTER COLUMN id SET DEFAULT nextval('public.problems_id_seq'::regclass);
ALTER TABLE ONLY public.uploads ALTER COLUMN id SET DEFAULT nextval('public.uploads_id_seq'::regclass);
INSERT INTO public.agents VALUES (3, 2, 'a', '{"datasets": ["old", "other"], "confidence": 0.95, "prior": "uniform", "guard": true, "doubt": 0.02, "seed": null, "max_staleness": 0, "reward_window": null, "default_reward": null, "episode_timeout": 604800, "retention": 3153600000.0, "mode": "learn"}', 1, 3, 0, 10, 10, 10, 0, 0, 1798231962.332374);
INSERT INTO public.agents VALUES (1, 1, 'a', '{"datasets": null, "confidence": 0.9, "prior": "adaptive", "guard": true, "doubt": 0.02, "seed": 7, "max_staleness": 0, "reward_window": null, "default_reward": null, "episode_timeout": 3153600000.0, "retention": null, "mode": "learn"}', 2, 7, 5, 5, 6, 2, 4, 0, 1798231961.527669);
INSERT INTO public.agents VALUES (2, 1, 'window', '{"datasets": null, "confidence": 0.95, "prior": "adaptive", "guard": true, "doubt": 0.02, "seed": null, "max_staleness": 0, "reward_window": 3153600000.0, "default_reward": 0.0, "episode_timeout": 3153600000.0, "retention": null, "mode": "safe"}', 3, 4, 0, 2, 2, 1, 1, 1, 1798231961.850441);
INSERT INTO public.alembic_version VALUES ('0001');
INSERT INTO public.api_keys VALUES (1, 'b15c1f73f02e1c2e256d6f623abe774db978872217bb4dc94e471682c9abb77b', 'serve', 'visits', '', 1798231960.290981, NULL);
INSERT INTO public.api_keys VALUES (2, 'ebdf70e0f711342218800706d704a6763c981c6a62e25f42eb4488341523f62d', 'admin', NULL, '', 1798231960.29247, 1798231960.294001);
INSERT INTO public.bounds VALUES (1, 1, '674aa6b363cc874b25c0e88ef4699f138972dca98e6c879fa5698f7ed8ec8789', '["people", "trial"]', 0.9, 0, true, 1798231961.579365, '\x000000000000000000000000009bdcca8d5f74b63f00000000000000000001000000fdba6d203f47a33f0000000000010000000000000091ca9be3ed36423f000100000002000000010000004d1be8b4814e5b3f0100000000000000000000000091ca9be3ed36423f0100000000010000000100000091ca9be3ed36423f010100000002000000ffffffff4d1be8b4814e5b3f', '\x');
INSERT INTO public.bounds VALUES (1, 2, '8b0eba0aa5d2cb160d7df12cb2c531dc28b5178427d8bfd0e4b2aed2e732b07a', '["people", "trial"]', 0.9, 0, true, 1798231961.792992, '\x000000000000000000000000001b0488d2a19fb33f00000000000000000001000000a1fcc6b9bc28a03f0000000000010000000000000054e3cc3f45da353f00010000000200000001000000fba9f1d24d62503f0100000000000000000000000054e3cc3f45da353f0100000000010000000100000054e3cc3f45da353f010100000002000000fffffffffba9f1d24d62503f', '\x');
INSERT INTO public.bounds VALUES (1, 3, 'a29b782375ac36891274e0215d684cf4928202fd9b99ad9774c7f842a60d6960', '["people", "trial"]', 0.95, 0, true, 1798231961.876077, '\x000000000000000000000000004b1f96d1875eb03f00000000000000000001000000060e5a7a317a993f0000000000010000000000000027cae07056d9253f0001000000020000000100000000aaf1d24d62403f0100000000000000000000000027cae07056d9253f0100000000010000000100000027cae07056d9253f010100000002000000ffffffff00aaf1d24d62403f', '\x');
INSERT INTO public.bounds VALUES (2, 1, '94fa9818cb97349c745c98bcae5f250db344abbdccfce802df635cb5df26550b', '["old", "other"]', 0.95, 1, true, 1798231962.357916, '\x00000000000100000000000000b648c8e089ef823f0000000000010000000100000073947752a56dee3f00010000000100000000000000b8685b4953169a3f00010000000100000001000000a9685b4953169a3f', '\x00010000000100000000000000000000000000f03f');
INSERT INTO public.datasets VALUES (1, 1, 'people', true, 4, 1, 1, 0, 1798231961.29651);
INSERT INTO public.datasets VALUES (2, 1, 'trial', false, 7, 1, 1, 0, 1798231961.465353);
INSERT INTO public.datasets VALUES (3, 2, 'old', true, 1000, 1, 1, 0, 1798231962.216093);
INSERT INTO public.datasets VALUES (4, 2, 'other', true, 500, 1, 1, 0, 1798231962.306662);
INSERT INTO public.decisions VALUES (1, 'done', 0, 1, 0, '0,2', 0, 'posterior', 1, 1798231961.659796, NULL, NULL, 0, 1, false, false, false, 1798231961.679491, 1798231961.679491, 0, 1);
INSERT INTO public.decisions VALUES (1, 'done', 1, 2, 1, NULL, 2, 'posterior', 1, 1798231961.71319, NULL, NULL, 1, -1, false, false, false, 1798231961.727716, 1798231961.727716, 1, -1);
INSERT INTO public.decisions VALUES (1, 'open-0', 0, 3, 0, NULL, 4, 'posterior', 2, 1798231961.826094, NULL, NULL, NULL, NULL, false, false, false, NULL, NULL, NULL, NULL);
INSERT INTO public.decisions VALUES (1, 'open-1', 0, 4, 0, NULL, 2, 'posterior', 2, 1798231961.826094, NULL, NULL, NULL, NULL, false, false, false, NULL, NULL, NULL, NULL);
INSERT INTO public.decisions VALUES (1, 'open-2', 0, 5, 0, NULL, 0, 'posterior', 2, 1798231961.826094, NULL, NULL, NULL, NULL, false, false, false, NULL, NULL, NULL, NULL);
INSERT INTO public.decisions VALUES (1, 'open-3', 0, 6, 0, NULL, 1, 'posterior', 2, 1798231961.826094, NULL, NULL, NULL, NULL, false, false, false, NULL, NULL, NULL, NULL);
INSERT INTO public.decisions VALUES (2, 'late', 0, 1, 0, NULL, 0, 'safe', 3, 1798231961.919692, 1798231961.929692, 0, 1, NULL, false, true, false, 1798231962.072195, 1798231961.980997, 0, -1);
INSERT INTO public.decisions VALUES (2, 'waiting', 0, 2, 0, NULL, 0, 'safe', 3, 1798231962.092717, 4951831962.092717, 0, NULL, NULL, true, false, false, NULL, NULL, NULL, NULL);
INSERT INTO public.decisions VALUES (3, '0', 0, 1, 0, '1', 1, 'posterior', 1, 1798231962.388127, NULL, NULL, -0.75, NULL, false, false, false, 1798231962.404275, 1798231962.404275, -0.75, NULL);
INSERT INTO public.decisions VALUES (3, '1', 0, 2, 0, '1', 1, 'posterior', 1, 1798231962.388127, NULL, NULL, -1, NULL, false, false, false, 1798231962.404275, 1798231962.404275, -1, NULL);
INSERT INTO public.decisions VALUES (3, '2', 0, 3, 0, '1', 1, 'posterior', 1, 1798231962.388127, NULL, NULL, -0.75, NULL, false, false, false, 1798231962.404275, 1798231962.404275, -0.75, NULL);
INSERT INTO public.decisions VALUES (3, '3', 0, 4, 0, '1', 1, 'posterior', 1, 1798231962.388127, NULL, NULL, -1, NULL, false, false, false, 1798231962.404275, 1798231962.404275, -1, NULL);
INSERT INTO public.decisions VALUES (3, '4', 0, 5, 0, '1', 1, 'posterior', 1, 1798231962.388127, NULL, NULL, -0.75, NULL, false, false, false, 1798231962.404275, 1798231962.404275, -0.75, NULL);
INSERT INTO public.decisions VALUES (3, '5', 0, 6, 0, '1', 1, 'posterior', 1, 1798231962.388127, NULL, NULL, -1, NULL, false, false, false, 1798231962.404275, 1798231962.404275, -1, NULL);
INSERT INTO public.decisions VALUES (3, '6', 0, 7, 0, '1', 1, 'posterior', 1, 1798231962.388127, NULL, NULL, -0.75, NULL, false, false, false, 1798231962.404275, 1798231962.404275, -0.75, NULL);
INSERT INTO public.decisions VALUES (3, '7', 0, 8, 0, '1', 1, 'posterior', 1, 1798231962.388127, NULL, NULL, -1, NULL, false, false, false, 1798231962.404275, 1798231962.404275, -1, NULL);
INSERT INTO public.decisions VALUES (3, '8', 0, 9, 0, '1', 1, 'posterior', 1, 1798231962.388127, NULL, NULL, -0.75, NULL, false, false, false, 1798231962.404275, 1798231962.404275, -0.75, NULL);
INSERT INTO public.decisions VALUES (3, '9', 0, 10, 0, '1', 1, 'posterior', 1, 1798231962.388127, NULL, NULL, -1, NULL, false, false, false, 1798231962.404275, 1798231962.404275, -1, NULL);
INSERT INTO public.episodes VALUES (1, 'open-0', 3235763742370086943, 4951831961.826094, NULL, NULL);
INSERT INTO public.episodes VALUES (1, 'open-1', 692244746215782443, 4951831961.826094, NULL, NULL);
INSERT INTO public.episodes VALUES (1, 'open-2', 7969014554003222318, 4951831961.826094, NULL, NULL);
INSERT INTO public.episodes VALUES (1, 'open-3', 4415599170001147166, 4951831961.826094, NULL, NULL);
INSERT INTO public.episodes VALUES (2, 'late', 3630362890768376480, 1798836761.919692, 0.01, 0);
INSERT INTO public.live_counts VALUES (1, 0, 0, 0, 0, 1, 3);
INSERT INTO public.live_counts VALUES (1, 1, 0, 0, 1, 1, 3);
INSERT INTO public.live_counts VALUES (1, 0, 1, 2, 1, 1, 5);
INSERT INTO public.live_counts VALUES (1, 1, 1, 2, -1, 1, 5);
INSERT INTO public.live_counts VALUES (1, 3, 1, 2, -1, 1, 5);
INSERT INTO public.live_counts VALUES (1, 4, 1, 2, 0, 1, 5);
INSERT INTO public.live_counts VALUES (2, 0, 0, 0, 0, 1, 3);
INSERT INTO public.live_counts VALUES (2, 1, 0, 0, -1, 1, 3);
INSERT INTO public.live_counts VALUES (3, 0, 0, 1, 0, 9.880952380952381, 2);
INSERT INTO public.live_counts VALUES (3, 0, 0, 1, 1, 0.11904761904761904, 2);
INSERT INTO public.live_counts VALUES (3, 2, 0, 1, 0, 0.0028344671201814054, 2);
INSERT INTO public.log_chunks VALUES (1, 0, '\x504152311506153415345c150815001508150015041500121c000000080102000000763102000000763102000000763202000000763215061544152c5c150815001508151215041500111c000000080128b52ffd20205d0000280001000100010021d00215061544152c5c150815001508151215041500111c000000080128b52ffd20205d0000280001000100010021d0021506152415245c150815001508151215041500121c0000000801000100000000000000000000000000001506152415245c150815001508151215041500121c0000000801010200000000000000000000000000001506153415305c150815021508151215041500111c000000030b28b52ffd20186d0000380000f0f0003f3f010033c0021506151415145c150815041508151215041500121c000000030501000000000000001506151015105c150815001508150615041500121c00000008010200000003021504199c35001806736368656d61151000150c25021807657069736f646525004c1c0000001504250218047374657000150425021810657069736f64655f706f736974696f6e0015022502180b6f62736572766174696f6e00150225021806616374696f6e00150a25021806726577617264001502250218106e6578745f6f62736572766174696f6e0015002502180a7465726d696e61746564001608191c198c26001c150c19250600191807657069736f6465150c1608166416642608491c150015001502003c161019061926000800000026001c15041925061219180473746570150c16081674165c266c491c150015121502003c29061926000800000026001c150419250612191810657069736f64655f706f736974696f6e150c16081674165c26c801491c150015121502003c29061926000800000026001c15021925061219180b6f62736572766174696f6e150c16081654165426a402491c150015121502003c29061926000800000026001c150219250612191806616374696f6e150c16081654165426f802491c150015121502003c29061926000800000026001c150a19250612191806726577617264150c16081664166026cc03491c150015121502003c29061926020600000026001c1502192506121918106e6578745f6f62736572766174696f6e150c16081644164426ac04491c150015121502003c29061926040400000026001c150019150619180a7465726d696e61746564150c16081640164026f004491c150015061502003c29061926000800000016dc051608260816a805002820706172717565742d6370702d6172726f772076657273696f6e2032372e302e30198c1c00001c00001c00001c00001c00001c00001c00001c0000008402000050415231');
INSERT INTO public.log_chunks VALUES (2, 0, '\x504152311506151415145c150415001504151215041500121c000000040100000000000000001506151415145c150415001504151215041500121c000000040100000000000000001506152415245c150415001504151215041500121c0000000401000000000000000000000000f0003f001506152415245c150415001504151215041500121c0000000401030400000000000000000000000000001504195c35001806736368656d6115080015022502180b6f62736572766174696f6e00150225021806616374696f6e00150a2502180672657761726400150425021805636f756e74001604191c194c26001c15021925061219180b6f62736572766174696f6e150c1604164416442608491c150015121502003c29061926000400000026001c150219250612191806616374696f6e150c160416441644264c491c150015121502003c29061926000400000026001c150a19250612191806726577617264150c160416541654269001491c150015121502003c29061926000400000026001c150419250612191805636f756e74150c16041654165426e401491c150015121502003c29061926000400000016b0021604260816b002002820706172717565742d6370702d6172726f772076657273696f6e2032372e302e30194c1c00001c00001c00001c0000004d01000050415231');
INSERT INTO public.log_chunks VALUES (3, 0, '\x504152311506151415145c150415001504151215041500121c000000040100010000000000001506151415145c150415001504151215041500121c000000040101010000000000001506152415245c150415001504151215041500121c0000000401000000000000000000008000222240401506152415245c150415001504151215041500121c0000000401f4f401010000000000000000000000001504195c35001806736368656d6115080015022502180b6f62736572766174696f6e00150225021806616374696f6e00150a2502180672657761726400150425021805636f756e74001604191c194c26001c15021925061219180b6f62736572766174696f6e150c1604164416442608491c150015121502003c29061926000400000026001c150219250612191806616374696f6e150c160416441644264c491c150015121502003c29061926000400000026001c150a19250612191806726577617264150c160416541654269001491c150015121502003c29061926000400000026001c150419250612191805636f756e74150c16041654165426e401491c150015121502003c29061926000400000016b0021604260816b002002820706172717565742d6370702d6172726f772076657273696f6e2032372e302e30194c1c00001c00001c00001c0000004d01000050415231');
INSERT INTO public.log_chunks VALUES (4, 0, '\x504152311506150c150c5c150215001502151215041500121c0000000201010000001506150c150c5c150215001502151215041500121c0000000201010000001506151415145c150215001502151215041500121c0000000201000000000000e0bf1506151415145c150215001502151215041500121c0000000201f4010000000000001504195c35001806736368656d6115080015022502180b6f62736572766174696f6e00150225021806616374696f6e00150a2502180672657761726400150425021805636f756e74001602191c194c26001c15021925061219180b6f62736572766174696f6e150c1602163c163c2608491c150015121502003c29061926000200000026001c150219250612191806616374696f6e150c1602163c163c2644491c150015121502003c29061926000200000026001c150a19250612191806726577617264150c160216441644268001491c150015121502003c29061926000200000026001c150419250612191805636f756e74150c16021644164426c401491c150015121502003c29061926000200000016800216022608168002002820706172717565742d6370702d6172726f772076657273696f6e2032372e302e30194c1c00001c00001c00001c0000004d01000050415231');
INSERT INTO public.log_counts VALUES (1, '\x000000000000000000feffffff000000000000f03f00000000000000000001000000000000000000f03f00000000000100000000000000000000000000f03f00010000000200000001000000000000000000f03f010000000000000000feffffff000000000000f03f01000000000000000000000000000000000000f03f01000000000100000001000000000000000000f03f010100000002000000ffffffff000000000000f03f030100000002000000ffffffff000000000000f03f04010000000200000000000000000000000000f03f');
INSERT INTO public.log_counts VALUES (2, '\x000000000000000000000000000000000000001040000000000000000000010000000000000000000840010000000000000000feffffff0000000000001c40');
INSERT INTO public.log_counts VALUES (3, '\x00000000000100000000000000fb3ccff33ccf2740000000000001000000010000001886611886817e4000010000000100000000000000fb3ccff33ccf374000010000000100000001000000300cc3300cc37d40020000000001000000000000009d702e3095c77d400201000000010000000000000015aa335f3c587c40');
INSERT INTO public.log_counts VALUES (4, '\x00010000000100000000000000300cc3300cc37d4000010000000100000001000000f33ccff33ccf37400201000000010000000000000088b491adfd23f23f');
INSERT INTO public.log_parts VALUES (1, 1, 1, 1, 4);
INSERT INTO public.log_parts VALUES (2, 2, 2, 1, 7);
INSERT INTO public.log_parts VALUES (3, 3, 3, 1, 1000);
INSERT INTO public.log_parts VALUES (4, 4, 4, 1, 500);
INSERT INTO public.masks VALUES (1, 0, 44, '0,2', 1, 2);
INSERT INTO public.masks VALUES (1, 1, 64, NULL, 1, 4);
INSERT INTO public.masks VALUES (1, 0, 64, NULL, 4, 7);
INSERT INTO public.masks VALUES (2, 0, 64, NULL, 2, 4);
INSERT INTO public.policies VALUES (3235763742370086943, 1, 2, 5, 'posterior', 2, '\x78010dc6b101000008c2b002fdff669d12593a621dcdaf7692f01c03c0003d');
INSERT INTO public.policies VALUES (692244746215782443, 1, 2, 5, 'posterior', 2, '\x7801636261606664666462606182b3589819981899981959180003ce003d');
INSERT INTO public.policies VALUES (7969014554003222318, 1, 2, 5, 'posterior', 2, '\x78010dc7b101000000c130c5ff37b3257249a8ace24bee13723003ba003d');
INSERT INTO public.policies VALUES (4415599170001147166, 1, 2, 5, 'posterior', 2, '\x7801636461606662616466626084b09898212c26461666060003cc003d');
INSERT INTO public.policies VALUES (3630362890768376480, 2, 2, 5, 'safe', 3, '\x7801636064626661626064666140b080428c6031000393003d');
INSERT INTO public.problems VALUES (1, 'visits', 3, '[0.0, 1.0]', false, '["new", "d\u00e9j\u00e0 vu"]', '["none", "coupon", "007", "gift", "call"]', 5, 3, 1798231960.335104);
INSERT INTO public.problems VALUES (2, 'prices', 1, '[-1.0, 9.5]', true, '["new", "returning"]', '["low", "high"]', 3, 1, 1798231962.136146);
INSERT INTO public.releases VALUES (3, 1, 0, 0, 1, 3);
INSERT INTO public.uploads VALUES (1, 1, 'stored', NULL, 'f4742dec50362094b9ef3160d9df738d609e3adccb139285f129b965d70dd6db', '{"dataset": "people", "mapping": {}, "last_row_terminates": false}', 'text/csv', 4, '["The reward is unknown on 1 line, which widens the bounds.", "The next observation is unknown on 1 line, which widens the bounds. If an episode that stops early has ended, say last_row=terminated."]', '["people"]', 1798231961.285912);
INSERT INTO public.uploads VALUES (2, 1, 'stored', 'first', '699efca2f3cbd7092428aa400a45f787eab2eaa2e23cd9d21b66ba48b054db34', '{"dataset": "trial", "mapping": {}, "last_row_terminates": false}', 'application/json', 7, '["The next observation is unknown on 7 lines, which widens the bounds. Give each line its episode, or its next_observation and terminated."]', '["trial"]', 1798231961.457339);
INSERT INTO public.uploads VALUES (3, 2, 'stored', NULL, 'f54c06704e97b8ed92889a307a9319a938b3da18f2b9831b7beb4521b81e9a0e', '{"dataset": "old", "mapping": {}, "last_row_terminates": false}', 'application/json', 1000, '[]', '["old"]', 1798231962.209865);
INSERT INTO public.uploads VALUES (4, 2, 'stored', NULL, '75b3d872acbac6f4554b5b01e92e76f3b64ed253d574ef81bf98f90960dd1417', '{"dataset": "other", "mapping": {}, "last_row_terminates": false}', 'application/json', 500, '[]', '["other"]', 1798231962.304882);
SELECT pg_catalog.setval('public.agents_id_seq', 3, true);
SELECT pg_catalog.setval('public.api_keys_id_seq', 2, true);
SELECT pg_catalog.setval('public.datasets_id_seq', 4, true);
SELECT pg_catalog.setval('public.log_parts_id_seq', 4, true);
SELECT pg_catalog.setval('public.problems_id_seq', 2, true);
SELECT pg_catalog.setval('public.uploads_id_seq', 4, true);
ALTER TABLE ONLY public.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.agents
    ADD CONSTRAINT pk_agents PRIMARY KEY (id);
ALTER TABLE ONLY public.api_keys
    ADD CONSTRAINT pk_api_keys PRIMARY KEY (id);
ALTER TABLE ONLY public.bounds
    ADD CONSTRAINT pk_bounds PRIMARY KEY (problem_id, version);
ALTER TABLE ONLY public.datasets
    ADD CONSTRAINT pk_datasets PRIMARY KEY (id);
ALTER TABLE ONLY public.decisions
    ADD CONSTRAINT pk_decisions PRIMARY KEY (agent_id, episode, step);
ALTER TABLE ONLY public.episodes
    ADD CONSTRAINT pk_episodes PRIMARY KEY (agent_id, episode);
ALTER TABLE ONLY public.live_counts
    ADD CONSTRAINT pk_live_counts PRIMARY KEY (agent_id, kind, observation, action, outcome);
ALTER TABLE ONLY public.log_chunks
    ADD CONSTRAINT pk_log_chunks PRIMARY KEY (part_id, "position");
ALTER TABLE ONLY public.log_counts
    ADD CONSTRAINT pk_log_counts PRIMARY KEY (part_id);
ALTER TABLE ONLY public.log_parts
    ADD CONSTRAINT pk_log_parts PRIMARY KEY (id);
ALTER TABLE ONLY public.masks
    ADD CONSTRAINT pk_masks PRIMARY KEY (agent_id, observation, slot);
ALTER TABLE ONLY public.policies
    ADD CONSTRAINT pk_policies PRIMARY KEY (id);
ALTER TABLE ONLY public.problems
    ADD CONSTRAINT pk_problems PRIMARY KEY (id);
ALTER TABLE ONLY public.releases
    ADD CONSTRAINT pk_releases PRIMARY KEY (agent_id, bounds_version, kind, observation, action);
ALTER TABLE ONLY public.uploads
    ADD CONSTRAINT pk_uploads PRIMARY KEY (id);
ALTER TABLE ONLY public.agents
    ADD CONSTRAINT uq_agents_problem_id_name UNIQUE (problem_id, name);
ALTER TABLE ONLY public.api_keys
    ADD CONSTRAINT uq_api_keys_digest UNIQUE (digest);
ALTER TABLE ONLY public.bounds
    ADD CONSTRAINT uq_bounds_problem_id_fingerprint UNIQUE (problem_id, fingerprint);
ALTER TABLE ONLY public.datasets
    ADD CONSTRAINT uq_datasets_problem_id_name UNIQUE (problem_id, name);
ALTER TABLE ONLY public.problems
    ADD CONSTRAINT uq_problems_name UNIQUE (name);
ALTER TABLE ONLY public.uploads
    ADD CONSTRAINT uq_uploads_problem_id_idempotency_key UNIQUE (problem_id, idempotency_key);
CREATE INDEX ix_decisions_due ON public.decisions USING btree (agent_id, deadline) WHERE ((deadline IS NOT NULL) AND (learned_at IS NULL));
CREATE INDEX ix_decisions_order ON public.decisions USING btree (agent_id, number) WHERE (number > 0);
CREATE INDEX ix_episodes_expires_at ON public.episodes USING btree (expires_at);
CREATE INDEX ix_episodes_policy_id ON public.episodes USING btree (policy_id);
CREATE INDEX ix_live_counts_agent_id_revision ON public.live_counts USING btree (agent_id, revision);
CREATE INDEX ix_log_parts_dataset_id_dataset_revision ON public.log_parts USING btree (dataset_id, dataset_revision);
CREATE INDEX ix_log_parts_upload_id ON public.log_parts USING btree (upload_id);
CREATE INDEX ix_masks_agent_id_revision ON public.masks USING btree (agent_id, revision);
CREATE INDEX ix_policies_agent_id ON public.policies USING btree (agent_id);
CREATE INDEX ix_uploads_digest ON public.uploads USING btree (digest);
CREATE INDEX ix_uploads_unfinished ON public.uploads USING btree (created_at) WHERE (state <> 'stored'::text);
ALTER TABLE ONLY public.agents
    ADD CONSTRAINT fk_agents_problem_id FOREIGN KEY (problem_id) REFERENCES public.problems(id);
ALTER TABLE ONLY public.bounds
    ADD CONSTRAINT fk_bounds_problem_id FOREIGN KEY (problem_id) REFERENCES public.problems(id);
ALTER TABLE ONLY public.datasets
    ADD CONSTRAINT fk_datasets_problem_id FOREIGN KEY (problem_id) REFERENCES public.problems(id);
ALTER TABLE ONLY public.episodes
    ADD CONSTRAINT fk_episodes_agent_id FOREIGN KEY (agent_id) REFERENCES public.agents(id);
ALTER TABLE ONLY public.episodes
    ADD CONSTRAINT fk_episodes_policy_id FOREIGN KEY (policy_id) REFERENCES public.policies(id);
ALTER TABLE ONLY public.live_counts
    ADD CONSTRAINT fk_live_counts_agent_id FOREIGN KEY (agent_id) REFERENCES public.agents(id);
ALTER TABLE ONLY public.log_chunks
    ADD CONSTRAINT fk_log_chunks_part_id FOREIGN KEY (part_id) REFERENCES public.log_parts(id);
ALTER TABLE ONLY public.log_counts
    ADD CONSTRAINT fk_log_counts_part_id FOREIGN KEY (part_id) REFERENCES public.log_parts(id);
ALTER TABLE ONLY public.log_parts
    ADD CONSTRAINT fk_log_parts_dataset_id FOREIGN KEY (dataset_id) REFERENCES public.datasets(id);
ALTER TABLE ONLY public.log_parts
    ADD CONSTRAINT fk_log_parts_upload_id FOREIGN KEY (upload_id) REFERENCES public.uploads(id);
ALTER TABLE ONLY public.masks
    ADD CONSTRAINT fk_masks_agent_id FOREIGN KEY (agent_id) REFERENCES public.agents(id);
ALTER TABLE ONLY public.policies
    ADD CONSTRAINT fk_policies_agent_id FOREIGN KEY (agent_id) REFERENCES public.agents(id);
ALTER TABLE ONLY public.releases
    ADD CONSTRAINT fk_releases_agent_id FOREIGN KEY (agent_id) REFERENCES public.agents(id);
ALTER TABLE ONLY public.uploads
    ADD CONSTRAINT fk_uploads_problem_id FOREIGN KEY (problem_id) REFERENCES public.problems(id);
