"""Ridge on Boston house prices (Harrison and Rubinfeld, 1978). It needs mlxtend, for the data.

scikit-learn withdrew this data set because its column `b` is derived from the racial make-up of
each town. It is here as a well-known numerical exercise, and not as a way to value houses.
"""

from mlxtend.data import boston_housing_data
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxreg

X, y = boston_housing_data()
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=0)

# X and y are standardised on the training rows alone, and predictions come back as prices.
ridge = make_pipeline(StandardScaler(), jaxreg.Ridge(alpha=1.0))
model = TransformedTargetRegressor(ridge, transformer=StandardScaler()).fit(X_train, y_train)
print(f"R² on the {len(y_train)} training rows: {model.score(X_train, y_train):.3f}")
print(f"R² on the {len(y_test)} held-out rows: {model.score(X_test, y_test):.3f}")

ax = jaxreg.plot.predictions(model, X_test, y_test)
ax.set(xlabel="true price, $1,000s", ylabel="predicted price, $1,000s", title="Held-out rows")
ax.figure.savefig("boston.png")
