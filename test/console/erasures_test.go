//go:build linux

package console

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/crossfade/crossfade/internal/erasure/eraser"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/testenv"
)

var (
	staffToken, eraseToken = strings.Repeat("s", 32), strings.Repeat("e", 32)
	eraseTokens            = fmt.Sprintf("http: {tokens: {operate: %s, read: %[1]s, write: %[1]s, erase: {privacy-desk: %s}}}\n", staffToken, eraseToken)
)

func (s *served) receipts() []eraser.Receipt {
	s.t.Helper()
	receipts, _, err := s.Eraser().List(s.t.Context(), "", 100)
	must(s.t, err)
	return receipts
}

func (s *served) serves(user string, want bool) {
	s.t.Helper()
	_, page := s.expect(http.StatusOK, http.MethodGet, "/v1/users/"+url.PathEscape(user)+"/events?versions=all", staffToken, "")
	if strings.Contains(page, `"id"`) != want {
		s.t.Fatalf("the history of %s is %s", user, page)
	}
}

func TestErasingAUserByKeyboard(t *testing.T) {
	t.Parallel()
	browserPath(t)
	dsn := testenv.MySQL(t)[0]
	db, err := sql.Open("mysql", dsn)
	must(t, err)
	defer db.Close()
	_, err = db.ExecContext(t.Context(), "CREATE TABLE clicks (id INT PRIMARY KEY, visitor VARCHAR(64), at DATETIME, KEY (visitor, at))")
	must(t, err)
	_, err = db.ExecContext(t.Context(), "INSERT INTO clicks VALUES (1, ?, '2026-01-01'), (2, ?, '2026-01-02'), (3, 'u-2', '2026-01-02')", oddUser, oddUser)
	must(t, err)
	s := configured(t, usual+eraseTokens+fmt.Sprintf(
		"mysql: {servers: [{name: east, dsn: %q}], tables: [{name: clicks, user_id: visitor, time: at, type_value: click}]}", dsn)).initialise().serve()
	track := func() {
		s.expect(http.StatusOK, http.MethodPost, "/v1/events", staffToken, fmt.Sprintf(`{"user_id":%q,"campaign":7}`, oddUser))
	}
	for range 3 {
		track()
	}

	b := open(t, s.url(), "status of 401", "status of 403")
	b.visit("events?value=" + url.QueryEscape(oddUser))
	b.sees("main", "http.tokens.read")
	b.press(staffToken + kb.Enter)
	b.sees("#results", "5 rows")
	b.fits("erasable")
	b.tabTo("#erase")
	b.press(kb.Enter)
	b.sees("#erasure", "lacks the erase right", "http.tokens.erase")
	b.press(eraseToken + kb.Enter)
	b.sees("#erasure", "Erase this user?", oddUser, "mysql 3", "old table east/clicks 2", "cannot be undone")
	b.fits("erase-question")
	b.isLegible()

	b.press(kb.Enter) // on Cancel
	b.awaitTrue(`!document.querySelector("#erasure").open && document.activeElement.id === "erase"`)
	b.press(kb.Enter)
	b.sees("#erasure", "cannot be undone")
	b.tabTo("#erasure [name=reason]")
	b.press("<b>ticket</b> 4711 of " + oddUser + kb.Enter + "\t " + kb.Enter)
	b.tabTo("#confirm-erasure")
	if receipts := s.receipts(); len(receipts) > 0 {
		t.Fatalf("the user was erased before the confirmation: %+v", receipts)
	}
	s.serves(oddUser, true)
	b.press(kb.Enter)
	b.sees("#erasure", "The user is erased", "Later events are dropped", "2 rows on east", "DELETE FROM")
	s.serves(oddUser, false)
	track()
	s.serves(oddUser, false)
	b.sees("#results", "This user has no events")
	b.hasNoMarkup()
	b.fits("erased")
	b.isLegible()

	result, err := db.ExecContext(t.Context(), b.text(".statements code"))
	must(t, err)
	if deleted, _ := result.RowsAffected(); deleted != 2 {
		t.Errorf("the statement deleted %d rows", deleted)
	}
	s.serves("u-2", true)

	b.tabTo("#erasure a")
	b.click("#erasure a") // press sends a key in two parts, and the second would reach the button behind the dialog
	b.sees("#receipt", "token privacy-desk", "<b>ticket</b> 4711 of ***", "Later events dropped")
	b.awaitTrue(`!document.querySelector("#erasure").open`)
	b.sees("#results", "mysql 3 3 done", "old table east/clicks 2 0 left to its owner")
	b.sees("#remains", "binary logs")
	b.hasNoMarkup()
	b.fits("receipt")
	b.isLegible()

	for path, token := range map[string]string{"/v1/console/history": staffToken, "/v1/erasures": eraseToken} {
		_, answer := s.expect(http.StatusOK, http.MethodGet, path, token, "")
		if !strings.Contains(answer, "token privacy-desk") || !strings.Contains(answer, "4711") || strings.Contains(answer, "onerror") {
			t.Errorf("%s should say who and why, and not whom: %s", path, answer)
		}
	}
}

func TestReceiptsSayWhatIsOwedAndWhatWasNotFound(t *testing.T) {
	t.Parallel()
	s := standIns(t, eraseTokens)
	pause := func(paused bool) {
		_, err := job.UpdateThrottle(t.Context(), s.Control.Table(), func(throttle *job.Throttle) { throttle.Paused = paused })
		must(t, err)
	}
	pause(true)
	var erasing sync.WaitGroup
	for i := range 6 { // more than run at once
		user := fmt.Sprint("u-", i)
		s.expect(http.StatusOK, http.MethodPost, "/v1/events", staffToken, fmt.Sprintf(`{"user_id":%q}`, user))
		erasing.Go(func() {
			s.expect(http.StatusAccepted, http.MethodDelete, "/v1/users/"+user+"?reason=first", eraseToken, "")
			s.serves(user, false)
		})
	}
	erasing.Wait()
	for _, query := range []string{"limit=0", "limit=201", "cursor=x", "after=x"} {
		s.expect(http.StatusBadRequest, http.MethodGet, "/v1/erasures?"+query, eraseToken, "")
	}
	s.expect(http.StatusNotFound, http.MethodGet, "/v1/erasures/u-1", eraseToken, "")
	s.expect(http.StatusBadRequest, http.MethodDelete, "/v1/users/u-1?reason="+strings.Repeat("x", eraser.MaxReasonBytes+1), eraseToken, "")

	b := open(t, s.url(), "status of 401")
	b.visit("erasures")
	b.sees("main", "http.tokens.erase")
	b.press(eraseToken + kb.Enter)
	b.sees("#results", "hidden 1 user", "Owed: mysql")
	eval[bool](b, `(sessionStorage.setItem("token.read", %s), true)`, staffToken)
	b.visit("events?value=U-1")
	b.click("#erase")
	b.sees("#erasure", "Nothing was found of this user", "Erase anyway")
	b.fits("erase-mistyped")
	b.click("#confirm-erasure")
	b.sees("#erasure", "Erased, but nothing was found")
	b.click("#erasure a")
	b.sees("#receipt", "Nothing was found of this user", "paused")
	b.sees("#results", "mysql 0 0 owed")

	b.visit("erasures")
	eval[bool](b, `{ const real = fetch; fetch = (path, options) => real(path.replace("limit=50", "limit=4"), options); dispatchEvent(new Event("refresh")) }`)
	b.sees("#results", "1 not found", "Older receipts")
	b.fits("receipts")
	b.isLegible()
	b.click(".pages a")
	b.awaitTrue(`document.querySelectorAll("#results li").length === 3`)
	b.sees(".pages", "Newest receipts")

	pause(false)
	oldest := s.receipts()[6].ID
	testenv.Await(t, "the removal", func() bool {
		var receipt eraser.Receipt
		_, answer := s.expect(http.StatusOK, http.MethodGet, "/v1/erasures/"+oldest, eraseToken, "")
		must(t, json.Unmarshal([]byte(answer), &receipt))
		return len(receipt.Owed()) == 0
	})
	b.visit("erasures?id=" + oldest)
	b.sees("#results", "mysql 1 1 done")
}

func TestASiteWithoutTokensErasesNobody(t *testing.T) {
	t.Parallel()
	s := standIns(t, "")
	s.post(`{"user_id":"u-1"}`)
	b := open(t, s.url(), "status of 403")
	b.visit("events?value=u-1")
	b.click("#erase")
	b.sees("#erasure", "Nothing was erased", "http.tokens.erase", "tracker erase")
	b.awaitTrue(`!document.querySelector("#confirm-erasure")`)
	b.press(kb.Escape)
	b.visit("erasures")
	b.sees("#results", "No user has been erased")
	s.serves("u-1", true)
}
